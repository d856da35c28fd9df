import {
  type Claim,
  claim,
  defineKind,
  type FieldChange,
  known,
  type Observation,
  type StepContext,
  type UpdateContext,
} from '../../../engine/contract.ts';
import { attributeAt, type Element, serialise } from '../../../support/xml.ts';
import type { LibvirtClient } from '../client.ts';
import { findByUuid, type Host, markIn, searchFamily, writeMark } from '../objects.ts';
import { ensure, LibvirtError, unlessMissing } from '../rpc/errors.ts';
import { type NetworkHandle, networks } from '../rpc/procedures.ts';
import { EVERYTHING, touchedBy } from '../xml/edit.ts';
import { check } from './check.ts';
import { newDefinition, valuesIn, writeSpec } from './definition.ts';
import { isNetworkActive, networkLock, readNetwork } from './entries.ts';
import { changeEntries, LIVE_FIELDS, reconnectGuests } from './live.ts';
import { expand, type NetworkSpec, schema } from './schema.ts';

type Context = StepContext<LibvirtClient, NetworkSpec>;

function setRunning(context: Context, handle: NetworkHandle, running: boolean): Promise<void> {
  const isAsWanted = async () => (await isNetworkActive(context, handle)) === running;
  const change = () => ensure(context.client.call(running ? networks.start : networks.stop, handle), isAsWanted);
  return context.step(
    running ? 'start' : 'stop',
    running ? change : () => unlessMissing(change()),
    networkLock(handle),
  );
}

function setAutostart(context: Context, network: NetworkHandle, on: boolean): Promise<void> {
  return context.step('autostart', () => context.client.call(networks.setAutostart, { network, on: Number(on) }));
}

function redefine(
  context: Context,
  step: string,
  handle: NetworkHandle,
  edit: (xml: Element) => unknown,
): Promise<void> {
  const work = async () => {
    const xml = await readNetwork(context, handle);
    await edit(xml);
    await context.client.call(networks.define, serialise(xml));
  };
  return context.step(step, work, networkLock(handle));
}

async function read(host: Host, handle: NetworkHandle, applied?: NetworkSpec): Promise<Observation<NetworkSpec>> {
  const [xml, running, autostart] = await Promise.all([
    readNetwork(host, handle),
    isNetworkActive(host, handle),
    host.client.call(networks.autostart, handle),
  ]);
  return {
    id: handle.uuid,
    mark: markIn(xml),
    values: { name: handle.name, ...valuesIn(xml, applied), running, autostart: autostart === 1 },
    attributes: { bridge: attributeAt(xml, 'bridge', 'name') ?? null },
  };
}

async function update(context: UpdateContext<LibvirtClient, NetworkSpec>): Promise<void> {
  const { spec, seen, object, changes } = context;
  const handle = { name: spec.name, uuid: context.id };
  const touched = touchedBy(changes);
  const fields = changes
    .map(({ path }) => String(path[0]))
    .filter((field) => field !== 'running' && field !== 'autostart');
  if (fields.length > 0)
    await redefine(context, 'redefine', handle, (xml) => writeSpec(context, xml, spec, object.mark, touched));
  let restarts = fields.some((field) => !LIVE_FIELDS.includes(field));
  if (fields.length > 0 && !restarts && seen.values.running && spec.running) {
    // libvirt refuses some entries live that it accepts in a definition, such as one name for two addresses.
    await context
      .step('change entries', () => changeEntries(context, handle, touched), networkLock(handle))
      .catch((error: unknown) => {
        if (!(error instanceof LibvirtError)) throw error;
        restarts = true;
      });
  }
  const stops = seen.values.running && (restarts || !spec.running);
  const starts = spec.running && (stops || !seen.values.running);
  // Noted first, since a run that is killed after the start would otherwise see nothing left to do.
  if (starts) await context.note({ unplugged: true });
  if (stops) await setRunning(context, handle, false);
  if (starts) await setRunning(context, handle, true);
  if (spec.running && context.object.notes.unplugged) {
    await context.step('reconnect guests', () => reconnectGuests(context, handle));
    await context.note({ unplugged: undefined });
  }
  if (spec.autostart !== seen.values.autostart) await setAutostart(context, handle, spec.autostart);
}

/** Guests must take new addresses when a subnet goes, and it is a replacement that tells their domains so. */
function subnetEffect({ before, after }: FieldChange) {
  const keepsAll =
    Array.isArray(after) && (Array.isArray(before) ? before : []).every((subnet) => after.includes(subnet));
  return keepsAll ? 'live' : 'replace';
}

export const network = defineKind<LibvirtClient, NetworkSpec>({
  name: 'libvirt.network',
  description: 'A virtual network.',
  schema,
  attributes: { bridge: 'The name of its bridge on the host.' },
  rules: {
    name: 'replace',
    mode: {
      effect: ({ before, after }) =>
        [before, after].every((mode) => typeof mode === 'string' && mode !== 'bridge') ? 'live' : 'replace',
    },
    bridge: {
      effect: ({ after }, seen) =>
        after === undefined ? 'ignore' : seen?.values.mode === 'bridge' ? 'replace' : 'live',
      affects: ['bridge'],
    },
    forward_device: 'live',
    addresses: { effect: subnetEffect, unordered: true },
    mtu: 'live',
    dhcp: 'live',
    dhcp_ranges: { effect: 'live', unordered: true },
    reservations: { effect: 'live', identify: 'ip' },
    dns: 'live',
    domain: 'live',
    local_only: 'live',
    dns_hosts: { effect: 'live', identify: 'ip' },
    dns_forwarders: 'live',
    dnsmasq_options: 'live',
    running: 'live',
    autostart: 'none',
    xml_patch: 'live',
  },
  removal: 'live',
  expand,
  check,
  update,

  claims: ({ name, addresses, mode, bridge }) => [
    claim('network name', 'name', name),
    mode === 'bridge' ? undefined : claim('bridge name', 'bridge', bridge),
    ...(known(addresses) ?? []).flatMap((value): Claim[] =>
      typeof value === 'string' ? [{ what: 'subnet', field: 'addresses', value, subnet: true }] : [],
    ),
  ],

  async observe(host, { id, mark, spec }) {
    const handle = await findByUuid(host, networks, id ?? mark.token);
    return handle && unlessMissing(read(host, handle, spec));
  },

  search: (host, text) => searchFamily(host, networks, text, (handle) => unlessMissing(read(host, handle))),

  async declare(_, { values }) {
    const { name, mode, addresses, dhcp, running, autostart, bridge, dns, local_only, ...rest } = values;
    const set = Object.entries(rest).filter(
      ([, value]) => value !== null && !(Array.isArray(value) && value.length === 0),
    );
    const unusual = {
      bridge: bridge?.startsWith('vm-') ? undefined : bridge,
      dns: dns && undefined,
      local_only: local_only || undefined,
    };
    return { fields: { name, mode, addresses, dhcp, ...unusual, ...Object.fromEntries(set), running, autostart } };
  },

  async create(context) {
    const { client, spec, object } = context;
    const uuid = await context.make('define', async () => {
      const xml = await writeSpec(context, newDefinition(spec, object.mark), spec, object.mark, EVERYTHING);
      return (await client.call(networks.define, serialise(xml))).uuid;
    });
    const handle = { name: spec.name, uuid };
    if (spec.running) await setRunning(context, handle, true);
    if (spec.autostart) await setAutostart(context, handle, true);
  },

  remark: (context) =>
    redefine(context, 'mark', { name: context.spec.name, uuid: context.id }, (xml) =>
      writeMark(xml, context.object.mark),
    ),

  async delete(context) {
    const handle = await findByUuid(context, networks, context.object.id ?? context.object.mark.token);
    if (!handle) return;
    await setRunning(context, handle, false);
    await context.step('undefine', () => unlessMissing(context.client.call(networks.undefine, handle)));
  },
});
