import {
  claim,
  defineKind,
  type FieldChange,
  type Observation,
  type StepContext,
  type Tracked,
} from '../../../engine/contract.ts';
import { HostError } from '../../../support/errors.ts';
import { isRecord } from '../../../support/json.ts';
import { KiB } from '../../../support/units.ts';
import { textAt } from '../../../support/xml.ts';
import { poll, TimedOut } from '../../../transport/wait.ts';
import type { LibvirtClient } from '../client.ts';
import { findByUuid, type Host, listing, markIn, searchFamily } from '../objects.ts';
import { CODE, hasCode, unlessMissing } from '../rpc/errors.ts';
import { type DomainHandle, domains } from '../rpc/procedures.ts';
import { define, newDefinition, readDefinition, writeMark, writeSpec } from './definition.ts';
import { disksIn, interfacesIn } from './devices.ts';
import { isRunning, powerOff, shutDown, start } from './power.ts';
import { type DomainSpec, expand, type Interface, schema } from './schema.ts';

const AUTOSTARTED = 1 << 10;
const FROM_LEASES = 0;
/** Managed saves, snapshot records, NVRAM and checkpoint records go with the domain. */
const UNDEFINE_ALL = 1 | 2 | 4 | 16;

/** For each interface, its address if it has one. IPv4 comes first. */
async function addressesOf(
  { client }: Host,
  domain: DomainHandle,
  nics: readonly Interface[],
): Promise<(string | undefined)[]> {
  const leases = await client
    .call(domains.addresses, { domain, source: FROM_LEASES, flags: 0 })
    .catch((error: unknown) => {
      if (hasCode(error, CODE.wrongState, CODE.noNetwork)) return [];
      throw error;
    });
  return nics.map(({ mac }) => {
    const addresses = leases.filter((lease) => lease.mac === mac).flatMap((lease) => lease.addresses);
    return addresses.toSorted((a, b) => a.family - b.family)[0]?.address;
  });
}

async function read(host: Host, domain: DomainHandle, object?: Tracked<DomainSpec>): Promise<Observation<DomainSpec>> {
  const [xml, autostart] = await Promise.all([
    readDefinition(host, domain),
    host.bulk
      ? listing(host, domains, AUTOSTARTED).then(({ byUuid }) => byUuid.has(domain.uuid))
      : host.client.call(domains.autostart, domain).then(Boolean),
  ]);
  const running = domain.id !== -1;
  const interfaces = interfacesIn(xml);
  const leased =
    running && interfaces.length > 0
      ? (await addressesOf(host, domain, interfaces)).filter((ip) => ip !== undefined)
      : [];
  // A machine that is off or booting keeps its last addresses, or all that was built from them would be replaced.
  const last = (object?.attributes.ips ?? []) as string[];
  const ips = leased.length < Math.min(last.length, interfaces.length) ? last.slice(0, interfaces.length) : leased;
  return {
    id: domain.uuid,
    mark: markIn(xml),
    values: {
      name: domain.name,
      memory: Number(textAt(xml, 'memory')) * KiB,
      vcpus: Number(textAt(xml, 'vcpu')),
      running,
      autostart,
      disks: disksIn(xml, object?.spec.disks ?? []),
      interfaces,
    },
    attributes: {
      ip: ips[0] ?? null,
      ips: ips.length > 0 ? ips : null,
      macs: interfaces.map(({ mac }) => mac ?? null),
    },
  };
}

/** A new root disk is a new machine. */
function diskEffect({ path, before, after }: FieldChange) {
  const isRoot =
    path[1] === 'root' && (path.length > 2 || [before, after].some((disk) => isRecord(disk) && disk.owned));
  return isRoot || path.length === 1 ? 'replace' : 'restart';
}

function setAutostart(
  context: StepContext<LibvirtClient, DomainSpec>,
  domain: DomainHandle,
  on: boolean,
): Promise<void> {
  return context.step('autostart', () => context.client.call(domains.setAutostart, { domain, on: Number(on) }));
}

export const domain = defineKind<LibvirtClient, DomainSpec>({
  name: 'libvirt.domain',
  description: 'A virtual machine.',
  schema,
  attributes: {
    ip: 'The first of ips.',
    ips: 'An address for each interface that has one, in their order.',
    macs: 'The MAC of each interface.',
  },
  rules: {
    name: 'replace',
    memory: 'restart',
    vcpus: 'restart',
    running: { effect: ({ after }) => (after === true ? 'live' : 'restart') },
    autostart: 'none',
    disks: { identify: 'name', effect: diskEffect },
    interfaces: {
      identify: 'name',
      effect: ({ path, after }) => (path[2] === 'mac' && after === undefined ? 'ignore' : 'restart'),
      affects: ['ip', 'ips', 'macs'],
    },
    wait_for: 'none',
  },
  removal: 'restart',
  expand,
  claims: ({ name }) => [claim('domain name', 'name', name)],
  waits: ({ wait_for, running }) => running && wait_for !== undefined,

  async observe(host, object) {
    const handle = await findByUuid(host, domains, object.id ?? object.mark.token);
    return handle && unlessMissing(read(host, handle, object));
  },

  search: (host, text) => searchFamily(host, domains, text, (handle) => unlessMissing(read(host, handle))),

  async create(context) {
    const { spec, object } = context;
    const { mark } = object;
    const uuid = await context.make('define', async () => {
      return (
        await define(context, await writeSpec(context, await newDefinition(context, spec, mark.token), spec, mark))
      ).uuid;
    });
    const handle = { name: spec.name, uuid, id: -1 };
    if (context.resumed && !(await isRunning(context, handle))) {
      // The earlier definition may name things that have been replaced since.
      const xml = await writeSpec(context, await readDefinition(context, handle), spec, mark);
      await context.step(`redefine ${Date.now()}`, () => define(context, xml));
    }
    if (spec.autostart) await setAutostart(context, handle, true);
    if (spec.running) await context.step('start', () => start(context, handle));
  },

  async update(context) {
    const { spec, seen, object, changes } = context;
    const handle = { name: spec.name, uuid: context.id, id: -1 };
    if (context.changed('memory', 'vcpus', 'disks', 'interfaces')) {
      const xml = await writeSpec(context, await readDefinition(context, handle), spec, object.mark);
      await context.step('redefine', () => define(context, xml));
    }
    if (spec.autostart !== seen.values.autostart) await setAutostart(context, handle, spec.autostart);
    const stops =
      seen.values.running &&
      (!spec.running || changes.some(({ effect, path }) => effect === 'restart' && path[0] !== 'running'));
    if (stops) await context.step('shut down', () => shutDown(context, handle));
    if (spec.running && (stops || !seen.values.running)) await context.step('start', () => start(context, handle));
  },

  detach: (context) =>
    context.step('shut down', () => shutDown(context, { name: context.spec.name, uuid: context.id, id: -1 })),

  async remark(context) {
    const xml = await readDefinition(context, { name: context.spec.name, uuid: context.id, id: -1 });
    writeMark(xml, context.object.mark);
    await context.step('mark', () => define(context, xml));
  },

  async ready(context) {
    const handle = await context.client.call(domains.byUuid, context.id);
    const nics = interfacesIn(await readDefinition(context, handle));
    let waiting = nics;
    const hasAddresses = async () => {
      const addresses = await addressesOf(context, handle, nics);
      waiting = nics.filter((_, at) => addresses[at] === undefined);
      if (waiting.length > 0 && !(await isRunning(context, handle))) {
        throw new HostError('it stopped before it had an address', 'refused', 'Check that its first disk can boot.');
      }
      return waiting.length === 0;
    };
    context.progress('waiting for an address');
    await poll(hasAddresses, { signal: context.signal, slowestMs: 200 }).catch((error: unknown) => {
      if (!(error instanceof TimedOut)) throw error;
      const missing = waiting.map(({ name, mac }) => `${name} (${mac})`).join(', ');
      throw new HostError(`${error.message}: no DHCP lease for ${missing}`, 'refused', error.remedy);
    });
  },

  async delete(context) {
    const { object, client } = context;
    const handle = await findByUuid(context, domains, object.id ?? object.mark.token);
    if (!handle) return;
    // Only a disk that outlives the machine is worth a clean shutdown.
    const gently = object.spec.disks.some(({ owned }) => !owned);
    await context.step(gently ? 'shut down' : 'power off', () => (gently ? shutDown : powerOff)(context, handle));
    await context.step('undefine', () =>
      unlessMissing(client.call(domains.undefine, { domain: handle, flags: UNDEFINE_ALL })),
    );
  },
});
