import * as z from 'zod';
import type { Reference } from '../../../../sdk/index.ts';
import { cidr, defineKind, ipAddress, known, reference, type Tracked, unlessDropped } from '../../../../sdk/index.ts';
import { declarable } from '../../../../toolkit/checks.ts';
import { formatAddress, parseAddress, parseSubnet } from '../../../../util/cidr.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { findByNameOrId, get, type Host } from '../../api/collection.ts';
import type { Check, CreateNotes, Step } from '../shared/contexts.ts';
import { descriptionText, markRewriter, withMark } from '../shared/description.ts';
import { extrasOf, tagsAdded } from '../shared/extras.ts';
import { objectName, trimmedText } from '../shared/fields.ts';
import { type Observed, observationsOf, PROJECT_ATTRIBUTE } from '../shared/observation.ts';
import { checkQuota } from '../shared/quota.ts';
import { checkReferences, idOf, referenceFor } from '../shared/references.ts';
import { createObject, deleteObject } from '../shared/steps.ts';
import { refuseIfInUse } from './blockers.ts';
import { isAutomatic, networks, routers, type Subnet, subnets } from './collections.ts';
import { isRouterInterface, joinRouter, leaveRouter, portsOn, subnetsJoinedTo } from './devices.ts';
import { description, routes } from './fields.ts';
import { updateFields } from './update.ts';

const schema = z.strictObject({
  name: objectName.optional(),
  description,
  network: reference('openstack.network').describe('The network that it belongs to.'),
  cidr: cidr.describe('Its addresses, such as 10.0.0.0/24. The IP version follows from it.'),
  gateway: z
    .union([ipAddress, z.literal(false)])
    .optional()
    .describe("Its router's address, or false for none. Defaults to the first."),
  dhcp: z.boolean().default(true).describe('Whether guests are told their addresses.'),
  dns_servers: z.array(ipAddress).default([]).describe('Name servers for its guests, in order.'),
  allocation_pools: z
    .array(
      z.strictObject({ start: ipAddress.describe('The first address.'), end: ipAddress.describe('The last address.') }),
    )
    .optional()
    .describe('The ranges that ports get addresses from. Defaults to all but the gateway.'),
  routes: routes.default([]).describe('Further routes for its guests.'),
  ipv6_mode: z
    .enum(['slaac', 'dhcpv6-stateful', 'dhcpv6-stateless'])
    .optional()
    .describe('How IPv6 guests learn their addresses.'),
  router: reference('openstack.router')
    .optional()
    .describe('An existing router to join. A declared router can list its subnets instead.'),
});

type Spec = z.output<typeof schema>;

async function joinedRouter(host: Host, subnetId: string, router: Reference | undefined): Promise<string | undefined> {
  for (const { id } of router ? await findByNameOrId(host, routers, router.$to) : [])
    if ((await subnetsJoinedTo(host, id)).includes(subnetId)) return id;
  return undefined;
}

async function read(host: Host, item: Subnet, object?: Tracked<Spec>): Promise<Observed<Spec>> {
  const routerId = await joinedRouter(host, item.id, object?.spec.router);
  return {
    values: {
      name: item.name || null,
      description: descriptionText(item.description),
      network: await referenceFor(host, networks, item.network_id),
      cidr: item.cidr,
      gateway: item.gateway_ip ?? false,
      dhcp: item.enable_dhcp,
      dns_servers: item.dns_nameservers,
      allocation_pools: item.allocation_pools,
      routes: item.host_routes,
      ipv6_mode: item.ipv6_address_mode as Spec['ipv6_mode'],
      router: routerId ? await referenceFor(host, routers, routerId) : null,
    },
    attributes: { gateway_ip: item.gateway_ip ?? null },
  };
}

function gatewayOf(spec: Spec): string | null {
  const range = parseSubnet(spec.cidr);
  if (spec.gateway !== undefined || !range) return spec.gateway || null;
  return formatAddress(range.family, range.first + 1n);
}

async function join(context: Step<Spec>, id: string, router: Reference | undefined): Promise<void> {
  if (router)
    await context.step('join router', async () => joinRouter(context, await idOf(context, routers, router), id));
}

async function leave(context: Step<Spec>, id: string, router: Reference | undefined, keepId?: string): Promise<void> {
  const routerId = await joinedRouter(context, id, router);
  if (routerId && routerId !== keepId) await context.step('leave router', () => leaveRouter(context, routerId, id));
}

async function checkDelete(context: Check<Spec>): Promise<void> {
  const { object } = context;
  const item = object?.id && (await get(context, subnets, object.id));
  if (!item) return;
  const joined = await Promise.all(object.formerSpecs.map(({ router }) => joinedRouter(context, item.id, router)));
  const held = (await portsOn(context, item.network_id)).filter(
    (port) =>
      port.fixed_ips.some(({ subnet_id }) => subnet_id === item.id) &&
      !(isRouterInterface(port) && joined.includes(port.device_id)),
  );
  await refuseIfInUse(context, 'subnet', held, !isAutomatic(item));
}

export const subnet = defineKind<OpenStackClient, Spec, CreateNotes>({
  meta: {
    name: 'openstack.subnet',
    description: 'A range of addresses on a network. Ports and servers on that network are made after it, unasked.',
    schema,
    attributes: { gateway_ip: 'The address of its gateway, if it has one.', ...PROJECT_ATTRIBUTE },
    rules: {
      name: trimmedText,
      description: 'none',
      network: 'replace',
      cidr: 'replace',
      gateway: { effect: 'live', affects: ['gateway_ip'] },
      dhcp: 'live',
      dns_servers: 'live',
      allocation_pools: { ...unlessDropped('none'), unordered: true },
      routes: { effect: 'live', unordered: true },
      ipv6_mode: 'replace',
      router: 'live',
    },
    removal: 'live',
    namesRepeat: true,
  },

  plan: {
    expand(spec, { refuse }) {
      const range = parseSubnet(known(spec.cidr) ?? '');
      if (range?.family === 4 && spec.ipv6_mode !== undefined)
        refuse({ path: ['ipv6_mode'], message: 'an IPv4 subnet has no ipv6_mode', remedy: 'Remove it.' });
      for (const [at, pool] of known(spec.allocation_pools)?.entries() ?? []) {
        for (const end of ['start', 'end'] as const) {
          const address = parseAddress(known(known(pool)?.[end]) ?? '');
          if (!range || !address || (address.value >= range.first && address.value <= range.last)) continue;
          refuse({
            path: ['allocation_pools', at, end],
            message: `this address is not in ${spec.cidr}`,
            remedy: 'Choose one that is.',
          });
        }
      }
      return spec;
    },

    claims({ network, cidr: value }) {
      const where = known(network)?.address ?? known(network)?.$to;
      if (typeof where !== 'string' || typeof value !== 'string') return [];
      return [{ what: `subnet of ${where}`, field: 'cidr', value, subnet: true }];
    },
  },

  read: {
    ...observationsOf(subnets, read),

    async check(context) {
      await checkReferences(context, { network: networks, router: routers });
      await checkQuota(context, subnets, 'subnet');
      if (context.action === 'delete' || context.action === 'replace') await checkDelete(context);
    },

    extras: extrasOf(subnets, (_, item) => tagsAdded(item)),
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      const id = await createObject(context, subnets, async () => ({
        name: spec.name,
        description: withMark(spec.description, object.mark),
        network_id: await idOf(context, networks, spec.network),
        cidr: spec.cidr,
        ip_version: parseSubnet(spec.cidr)?.family,
        gateway_ip: gatewayOf(spec),
        enable_dhcp: spec.dhcp,
        dns_nameservers: spec.dns_servers,
        allocation_pools: spec.allocation_pools,
        host_routes: spec.routes,
        ipv6_address_mode: spec.ipv6_mode,
        ipv6_ra_mode: spec.ipv6_mode,
      }));
      // The earlier attempt may have used another spec. The update that follows a resumed create does the rest.
      if (!context.resumed) await join(context, id, spec.router);
    },

    async update(context) {
      const { spec, id, seen } = context;
      if (context.changed('router')) {
        const keepId = spec.router && (await idOf(context, routers, spec.router));
        for (const former of context.formerSpecs) await leave(context, id, former.router, keepId);
      }
      await updateFields(context, subnets, {
        // Neutron refuses to set the gateway while a router holds it, even to the same value.
        gateway: () => ({
          gateway_ip: gatewayOf(spec) === (seen.values.gateway || null) ? undefined : gatewayOf(spec),
        }),
        dhcp: () => ({ enable_dhcp: spec.dhcp }),
        dns_servers: () => ({ dns_nameservers: spec.dns_servers }),
        allocation_pools: () => ({ allocation_pools: spec.allocation_pools }),
        routes: () => ({ host_routes: spec.routes }),
      });
      if (context.changed('router')) await join(context, id, spec.router);
    },

    async delete(context) {
      const { id, formerSpecs } = context.object;
      if (id !== undefined) for (const { router } of formerSpecs) await leave(context, id, router);
      await deleteObject(context, subnets);
    },

    rewriteMark: markRewriter(subnets),
  },

  adoption: {
    async declare(host, { values }) {
      const parent = values.network && (await get(host, networks, values.network.$to));
      return parent && !parent.shared && !parent['router:external']
        ? { fields: declarable(schema, values) }
        : undefined;
    },
  },
});
