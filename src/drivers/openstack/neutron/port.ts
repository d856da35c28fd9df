import * as z from 'zod';
import { claim, defineKind, type FieldChange, known, type Tracked } from '../../../engine/contract.ts';
import { ipAddress, pointer, textLike } from '../../../manifest/fields.ts';
import { type Pointer, pointersIn, pointTo, sameTarget } from '../../../manifest/pointer.ts';
import { UNKNOWN } from '../../../manifest/value.ts';
import { parseAddress, parseSubnet } from '../../../support/cidr.ts';
import { HostError } from '../../../support/errors.ts';
import type { OpenStackClient } from '../api/client.ts';
import { called, existing, get, type Host, put } from '../api/collection.ts';
import { destroy, finding, make, PROJECT_ATTRIBUTE, type Reading, type Step } from '../api/ownership.ts';
import { waitBriefly } from '../api/patience.ts';
import { checkPointer, checkPointers, findOne, idOf, idsOf, pointersTo, pointerTo } from '../api/pointers.ts';
import { checkQuota } from '../api/quota.ts';
import { marked, remarking, unmarked } from '../description.ts';
import { addressAttributes, objectName, unlessDropped } from '../fields.ts';
import { floatingIps, networks, type Port, ports, securityGroups, subnets } from './collections.ts';
import { description, enabled, updateFields } from './common.ts';
import { afterRouters, afterSubnets } from './order.ts';
import { giveAddress, pairAddresses, requestedAddresses, shownAddresses } from './port-addresses.ts';

const mac = textLike(/^[\da-f]{2}(:[\da-f]{2}){5}$/i, 'Write it like fa:16:3e:00:00:01.');

const fixedIp = z.strictObject({
  subnet: pointer('openstack.subnet').optional().describe('The subnet to take an address from.'),
  address: ipAddress.optional().describe('The address to take.'),
});

const addressPair = z.strictObject({
  address: z
    .string()
    .refine((text) => parseAddress(text) ?? parseSubnet(text), { message: 'is not an address or a subnet' })
    .describe('An address, or a subnet such as 10.233.0.0/18.'),
  mac: mac.optional().describe("Defaults to the port's own."),
});

const schema = z.strictObject({
  name: objectName.optional(),
  description,
  enabled,
  network: pointer('openstack.network').describe('The network that it is on.'),
  fixed_ips: z
    .array(fixedIp)
    .optional()
    .describe('Its addresses. By default the cloud chooses. [] means none, on purpose.'),
  mac: mac.optional().describe('Its MAC address. By default the cloud chooses.'),
  port_security: z
    .boolean()
    .optional()
    .describe("Whether it has security groups and spoofing protection. Defaults to the network's setting."),
  security_groups: z
    .array(pointer('openstack.security_group'))
    .optional()
    .describe("Defaults to the project's default group."),
  allowed_address_pairs: z
    .array(addressPair)
    .optional()
    .describe('Other addresses that it may send from. Left alone when unset.'),
  vnic_type: z.string().optional().describe('How it is plugged in, such as normal or direct.'),
  floating_ip: pointer('openstack.floating_ip')
    .optional()
    .describe('A floating IP to bind, such as an existing one by its address. It outlives the port.'),
});

type Spec = z.output<typeof schema> & { has_address?: boolean };

/** A port that leaves a declared subnet is made anew, so that the subnet can go. */
function addressEffect({ before, after }: FieldChange): 'live' | 'replace' {
  const stays = (subnet: Pointer) => !subnet.address || pointersIn(after).some((other) => sameTarget(other, subnet));
  return pointersIn(before).every(stays) ? 'live' : 'replace';
}

async function boundFloatingIp(host: Host, portId: string, written: Pointer | undefined) {
  return written && (await called(host, floatingIps, written.$to)).find(({ port_id }) => port_id === portId);
}

/** No address is only a fault where there is one to be had. */
async function hasAddress(host: Host, port: Port, wanted: boolean | undefined): Promise<boolean> {
  if (port.fixed_ips.length > 0) return true;
  if (!wanted) return false;
  return port.ip_allocation === 'deferred' || (await get(host, networks, port.network_id))?.subnets.length === 0;
}

async function read(host: Host, item: Port, object?: Tracked<Spec>): Promise<Reading<Spec>> {
  const shown = await shownAddresses(host, item);
  const written = object?.spec.fixed_ips;
  const pairs = pairAddresses(written ?? [], shown);
  const floating = await boundFloatingIp(host, item.id, object?.spec.floating_ip);
  const statesMac = (address: string) =>
    object?.spec.allowed_address_pairs?.some((pair) => pair.address === address && pair.mac);
  return {
    values: {
      name: item.name || null,
      description: unmarked(item.description),
      enabled: item.admin_state_up,
      network: await pointerTo(host, networks, item.network_id),
      // Neutron may add SLAAC addresses to those that were asked for.
      fixed_ips: written?.length && pairs.size === written.length ? written : shown,
      has_address: object && (await hasAddress(host, item, object.spec.has_address)),
      mac: item.mac_address,
      port_security: item.port_security_enabled,
      security_groups: await pointersTo(host, securityGroups, item.security_groups),
      allowed_address_pairs: item.allowed_address_pairs.map(({ ip_address: address, mac_address }) =>
        mac_address === item.mac_address && !statesMac(address) ? { address } : { address, mac: mac_address },
      ),
      vnic_type: item['binding:vnic_type'],
      floating_ip: floating ? pointTo(floating.id, floating.name) : null,
    },
    attributes: { ...addressAttributes(shown.map(({ address }) => address)), mac: item.mac_address },
  };
}

function addressPairs({ allowed_address_pairs }: Spec) {
  return allowed_address_pairs?.map((pair) => ({ ip_address: pair.address, mac_address: pair.mac }));
}

async function bind(context: Step<Spec>, id: string, floating: Pointer | undefined): Promise<void> {
  if (!floating) return;
  await context.step('bind floating IP', async () => {
    // Neutron would take it away from its port without a word. That port may be on its way out.
    const isFree = async () => ((await findOne(context, floatingIps, floating)).port_id ?? id) === id;
    if (!(await waitBriefly(context, isFree)))
      throw new HostError(`the floating IP ${floating.$to} is bound to another port`, 'refused', 'Unbind it first.');
    await put(context, floatingIps, await idOf(context, floatingIps, floating), { port_id: id });
  });
}

const sameMac = (wanted: unknown, seen: unknown) => String(wanted).toLowerCase() === String(seen).toLowerCase();

export const port = defineKind<OpenStackClient, Spec>({
  name: 'openstack.port',
  description: 'A place on a network, with its addresses, which outlives the server that uses it.',
  schema,
  attributes: {
    ip: 'Its first address, IPv4 if it has one. Null if it has none.',
    ips: 'All its addresses.',
    mac: 'Its MAC address.',
    ...PROJECT_ATTRIBUTE,
  },
  rules: {
    name: 'none',
    description: 'none',
    enabled: 'live',
    network: 'replace',
    fixed_ips: { effect: addressEffect, unordered: true, affects: ['ip', 'ips'] },
    has_address: { effect: 'live', affects: ['ip', 'ips'] },
    mac: { ...unlessDropped('replace'), same: sameMac },
    port_security: 'live',
    security_groups: { effect: 'live', unordered: true },
    allowed_address_pairs: { effect: 'live', unordered: true, same: sameMac },
    vnic_type: 'replace',
    floating_ip: 'live',
  },
  removal: 'live',
  namesRepeat: true,

  expand(spec, { refuse }) {
    for (const [at, entry] of known(spec.fixed_ips)?.entries() ?? []) {
      if (known(entry) && Object.keys(entry).length === 0)
        refuse({
          path: ['fixed_ips', at],
          message: 'a fixed IP needs a subnet or an address',
          remedy: 'Add either, or both.',
        });
    }
    for (const field of ['security_groups', 'allowed_address_pairs'] as const) {
      if (spec.port_security === false && known(spec[field])?.length)
        refuse({ path: [field], message: `${field} needs port_security`, remedy: 'Remove one of the two.' });
    }
    const entries = spec.fixed_ips;
    return { ...spec, has_address: entries === undefined || (Array.isArray(entries) ? entries.length > 0 : UNKNOWN) };
  },

  claims({ network, fixed_ips, mac: address, floating_ip }) {
    const where = known(network)?.address ?? known(network)?.$to;
    if (typeof where !== 'string') return [];
    return [
      claim(`MAC address on ${where}`, 'mac', address),
      claim('bound floating IP', 'floating_ip', known(floating_ip)?.address ?? known(floating_ip)?.$to),
      ...(known(fixed_ips) ?? []).map((entry) => claim(`address on ${where}`, 'fixed_ips', known(entry)?.address)),
    ];
  },

  after: (spec, peers) => [
    ...afterSubnets(spec.network, peers),
    ...(spec.floating_ip ? afterRouters(spec, undefined, peers) : []),
  ],

  ...finding(ports, read),

  async declare(host, { id, values }) {
    const { name, device_owner } = await existing(host, ports, id);
    // Servers, routers and DHCP agents make nameless ports of their own.
    if (device_owner.startsWith('network:') || (device_owner && !name)) return undefined;
    return { fields: values };
  },

  async check(context) {
    await checkPointers(context, { network: networks, security_groups: securityGroups, floating_ip: floatingIps });
    for (const [at, entry] of (context.changed('fixed_ips') && known(context.spec.fixed_ips)?.entries()) || [])
      await checkPointer(context, subnets, known(entry)?.subnet, ['fixed_ips', at, 'subnet']);
    await checkQuota(context, ports, 'port');
  },

  async create(context) {
    const { spec, object } = context;
    const id = await make(context, ports, async () => ({
      name: spec.name,
      description: marked(spec.description, object.mark),
      admin_state_up: spec.enabled,
      network_id: await idOf(context, networks, spec.network),
      fixed_ips: spec.fixed_ips && (await requestedAddresses(context, spec.fixed_ips)),
      mac_address: spec.mac?.toLowerCase(),
      port_security_enabled: spec.port_security,
      security_groups: spec.security_groups && (await idsOf(context, securityGroups, spec.security_groups)),
      allowed_address_pairs: addressPairs(spec),
      'binding:vnic_type': spec.vnic_type,
    }));
    await bind(context, id, spec.floating_ip);
  },

  async update(context) {
    const { spec, id } = context;
    const item = await existing(context, ports, id);
    const secured = async () =>
      spec.port_security ?? (await existing(context, networks, item.network_id)).port_security_enabled;
    const groups = async () => ({
      security_groups: await idsOf(
        context,
        securityGroups,
        spec.security_groups ?? ((await secured()) === false ? [] : [pointTo('default')]),
      ),
    });
    await updateFields(context, ports, {
      enabled: () => ({ admin_state_up: spec.enabled }),
      fixed_ips: async () => ({
        fixed_ips:
          spec.fixed_ips && (await requestedAddresses(context, spec.fixed_ips, await shownAddresses(context, item))),
      }),
      port_security: async () => {
        const on = await secured();
        return on === item.port_security_enabled ? {} : { port_security_enabled: on, ...(await groups()) };
      },
      security_groups: groups,
      allowed_address_pairs: () => ({ allowed_address_pairs: addressPairs(spec) ?? [] }),
    });
    if (context.changed('has_address') && !spec.fixed_ips)
      await context.step('give address', () => giveAddress(context, id));
    if (!context.changed('floating_ip')) return;
    const keepId = spec.floating_ip && (await idOf(context, floatingIps, spec.floating_ip));
    for (const former of context.formerSpecs) {
      const bound = await boundFloatingIp(context, id, former.floating_ip);
      if (bound && bound.id !== keepId)
        await context.step('unbind floating IP', () => put(context, floatingIps, bound.id, { port_id: null }));
    }
    await bind(context, id, spec.floating_ip);
  },

  async detach(context, targets) {
    const { security_groups: held } = await existing(context, ports, context.id);
    const kept = held.filter((id) => !targets.some(({ $to }) => $to === id));
    if (kept.length < held.length)
      await context.step('leave security groups', () => put(context, ports, context.id, { security_groups: kept }));
  },

  delete: (context) => destroy(context, ports),
  remark: remarking(ports),
});
