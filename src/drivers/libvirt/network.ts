import * as z from 'zod';
import { type Claim, claim, defineKind, known, type Observation } from '../../engine/contract.ts';
import type { Mark } from '../../engine/mark.ts';
import { cidr } from '../../manifest/fields.ts';
import { formatAddress, formatSubnet, parseSubnet, type Subnet } from '../../support/cidr.ts';
import { attributeAt, type Element, element, find, findAll, serialise } from '../../support/xml.ts';
import type { LibvirtClient } from './client.ts';
import { findByUuid, type Host, markIn, objectName, searchFamily, writeMark } from './objects.ts';
import { ensure, unlessMissing } from './rpc/errors.ts';
import { type NetworkHandle, networks } from './rpc/procedures.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name on the host.'),
  mode: z.enum(['nat', 'isolated']).default('nat').describe('How guests reach the outside.'),
  addresses: z.array(cidr).default([]).describe('Its subnets. The host takes the first address of each.'),
  dhcp: z.boolean().default(true).describe('Whether guests are given addresses.'),
  running: z.boolean().default(true).describe('Whether it is active.'),
  autostart: z.boolean().default(true).describe('Whether it starts with the host.'),
});

type Spec = z.output<typeof schema>;

const INACTIVE_XML = 1;
/** libvirt refuses a larger DHCP range. */
const LARGEST_RANGE = 65_535n;

/** libvirt's own choice of virbrN races between parallel defines. 48 bits of the token cannot collide in practice. */
function bridgeName({ token }: Mark): string {
  return `vm-${token.slice(-12)}`;
}

function ipElement({ family, prefix, first, last }: Subnet, dhcp: boolean): Element {
  const end = last - 1n < first + LARGEST_RANGE ? last - 1n : first + LARGEST_RANGE;
  const range = element('range', { start: formatAddress(family, first + 2n), end: formatAddress(family, end) });
  return element(
    'ip',
    { family: `ipv${family}`, address: formatAddress(family, first + 1n), prefix },
    dhcp && element('dhcp', {}, range),
  );
}

function definition(spec: Spec, mark: Mark): string {
  const subnets = spec.addresses.flatMap((text) => parseSubnet(text) ?? []);
  // libvirt serves DHCP on one subnet of each family.
  const serves = (subnet: Subnet) => spec.dhcp && subnets.find(({ family }) => family === subnet.family) === subnet;
  const xml = element(
    'network',
    {},
    element('name', {}, spec.name),
    element('uuid', {}, mark.token),
    spec.mode === 'nat' && element('forward', { mode: 'nat' }),
    element('bridge', { name: bridgeName(mark), stp: 'off', delay: 0 }),
    subnets.map((subnet) => ipElement(subnet, serves(subnet))),
  );
  writeMark(xml, mark);
  return serialise(xml);
}

function subnetOf({ attributes: { address, prefix, netmask = '' } }: Element): string[] {
  const bits =
    prefix ?? netmask.split('.').reduce((sum, part) => sum + Number(part).toString(2).replaceAll('0', '').length, 0);
  const subnet = parseSubnet(`${address}/${bits}`);
  return subnet ? [formatSubnet(subnet)] : [];
}

async function isActive({ client }: Host, handle: NetworkHandle): Promise<boolean> {
  return (await client.call(networks.isActive, handle)) === 1;
}

function setRunning(host: Host, handle: NetworkHandle, running: boolean): Promise<void> {
  return ensure(
    host.client.call(running ? networks.start : networks.stop, handle),
    async () => (await isActive(host, handle)) === running,
  );
}

async function read(host: Host, handle: NetworkHandle): Promise<Observation<Spec>> {
  const [xml, running, autostart] = await Promise.all([
    host.client.xml(networks.xml, { network: handle, flags: INACTIVE_XML }),
    isActive(host, handle),
    host.client.call(networks.autostart, handle),
  ]);
  const forward = find(xml, 'forward');
  const addresses = findAll(xml, 'ip').flatMap(subnetOf);
  return {
    id: handle.uuid,
    mark: markIn(xml),
    values: {
      name: handle.name,
      mode: (forward ? (forward.attributes.mode ?? 'nat') : 'isolated') as Spec['mode'],
      addresses,
      dhcp: addresses.length === 0 ? undefined : find(xml, 'ip/dhcp') !== undefined,
      running,
      autostart: autostart === 1,
    },
    attributes: { bridge: attributeAt(xml, 'bridge', 'name') ?? null },
  };
}

export const network = defineKind<LibvirtClient, Spec>({
  name: 'libvirt.network',
  description: 'A virtual network.',
  schema,
  attributes: { bridge: 'The name of its bridge on the host.' },
  rules: {
    name: 'replace',
    mode: 'replace',
    addresses: 'replace',
    dhcp: 'replace',
    running: 'live',
    autostart: 'none',
  },
  removal: 'live',

  expand(spec, { refuse }) {
    const addresses = known(spec.addresses);
    if (spec.mode === 'nat' && addresses?.length === 0) {
      refuse({
        path: [],
        message: 'a NAT network needs a subnet',
        remedy: 'Add "addresses: [10.10.0.0/24]", or set "mode: isolated".',
      });
    }
    for (const [at, text] of addresses?.entries() ?? []) {
      const subnet = typeof text === 'string' ? parseSubnet(text) : undefined;
      if (subnet && subnet.last - subnet.first < 3n) {
        refuse({
          path: ['addresses', at],
          message: 'this subnet has no room for a guest',
          remedy: 'Use a shorter prefix, such as /24.',
        });
      }
    }
    return spec;
  },

  claims: ({ name, addresses }) => [
    claim('network name', 'name', name),
    ...(known(addresses) ?? []).flatMap((value): Claim[] =>
      typeof value === 'string' ? [{ what: 'subnet', field: 'addresses', value, subnet: true }] : [],
    ),
  ],

  async observe(host, { id, mark }) {
    const handle = await findByUuid(host, networks, id ?? mark.token);
    return handle && unlessMissing(read(host, handle));
  },

  search: (host, text) => searchFamily(host, networks, text, (handle) => unlessMissing(read(host, handle))),

  async create(context) {
    const { client, spec, object } = context;
    const uuid = await context.make(
      'define',
      async () => (await client.call(networks.define, definition(spec, object.mark))).uuid,
    );
    const handle = { name: spec.name, uuid };
    if (spec.running) await context.step('start', () => setRunning(context, handle, true));
    if (spec.autostart)
      await context.step('autostart', () => client.call(networks.setAutostart, { network: handle, on: 1 }));
  },

  async update(context) {
    const { client, spec, seen } = context;
    const handle = { name: spec.name, uuid: context.id };
    if (spec.running !== seen.values.running) {
      await context.step(spec.running ? 'start' : 'stop', () => setRunning(context, handle, spec.running));
    }
    if (spec.autostart === seen.values.autostart) return;
    await context.step('autostart', () =>
      client.call(networks.setAutostart, { network: handle, on: Number(spec.autostart) }),
    );
  },

  async delete(context) {
    const handle = await findByUuid(context, networks, context.object.id ?? context.object.mark.token);
    if (!handle) return;
    await context.step('stop', () => unlessMissing(setRunning(context, handle, false)));
    await context.step('undefine', () => unlessMissing(context.client.call(networks.undefine, handle)));
  },
});
