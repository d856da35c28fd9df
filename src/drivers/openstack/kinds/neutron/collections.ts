import * as z from 'zod';
import { parseMark } from '../../../../sdk/index.ts';
import { listOf } from '../../../../transport/reply.ts';
import { type Collection, text } from '../../api/collection.ts';

import type { Described } from '../shared/description.ts';

function collection<T extends Described>(what: string, one: string, item: z.ZodType<T>, ownOnly?: true): Collection<T> {
  return {
    what,
    service: 'Neutron',
    path: `${one.replaceAll('_', '-')}s`,
    one,
    many: `${one}s`,
    item,
    ownOnly,
    byName: (name) => ({ name }),
    markOf: ({ description }) => parseMark(description),
  };
}

const common = { id: z.string(), name: text, description: text, tags: listOf(z.string()) };
const routes = listOf(z.object({ destination: z.string(), nexthop: z.string() }));

const network = z.object({
  ...common,
  project_id: text,
  admin_state_up: z.boolean().optional(),
  port_security_enabled: z.boolean().optional(),
  shared: z.boolean().optional(),
  'router:external': z.boolean().optional(),
  mtu: z.number().nullish(),
  dns_domain: z.string().nullish(),
  subnets: listOf(z.string()),
});

const subnet = z.object({
  ...common,
  network_id: z.string(),
  cidr: z.string(),
  ip_version: z.number(),
  gateway_ip: z.string().nullish(),
  enable_dhcp: z.boolean().optional(),
  dns_nameservers: listOf(z.string()),
  allocation_pools: listOf(z.object({ start: z.string(), end: z.string() })),
  host_routes: routes,
  ipv6_address_mode: z.string().nullish(),
});

const port = z.object({
  ...common,
  network_id: z.string(),
  project_id: text,
  mac_address: text,
  admin_state_up: z.boolean().optional(),
  port_security_enabled: z.boolean().optional(),
  fixed_ips: listOf(z.object({ subnet_id: z.string(), ip_address: z.string() })),
  ip_allocation: z.string().nullish(),
  security_groups: listOf(z.string()),
  allowed_address_pairs: listOf(z.object({ ip_address: z.string(), mac_address: text })),
  device_id: text,
  device_owner: text,
  created_at: text,
  'binding:vnic_type': z.string().optional(),
});

const router = z.object({
  ...common,
  admin_state_up: z.boolean().optional(),
  external_gateway_info: z
    .object({ network_id: z.string(), external_fixed_ips: listOf(z.object({ ip_address: z.string() })) })
    .nullish(),
  routes,
});

const rule = z.object({
  ...common,
  direction: z.enum(['ingress', 'egress']),
  ethertype: z.enum(['IPv4', 'IPv6']),
  protocol: z.string().nullish(),
  port_range_min: z.number().nullish(),
  port_range_max: z.number().nullish(),
  remote_ip_prefix: z.string().nullish(),
  remote_group_id: z.string().nullish(),
  remote_address_group_id: z.string().nullish(),
});

const securityGroup = z.object({ ...common, security_group_rules: listOf(rule) });

/** A floating IP has no name, so its address is used as one. */
const floatingIp = z
  .object({
    ...common,
    floating_ip_address: z.string(),
    floating_network_id: z.string(),
    port_id: z.string().nullish(),
    router_id: z.string().nullish(),
    fixed_ip_address: z.string().nullish(),
  })
  .transform((item) => ({ ...item, name: item.floating_ip_address }));

export type Subnet = z.output<typeof subnet>;
export type Port = z.output<typeof port>;
export type FloatingIp = z.output<typeof floatingIp>;
export type NeutronRule = z.output<typeof rule>;

export const networks = collection('network', 'network', network);
export const subnets = collection('subnet', 'subnet', subnet);
/** Lists ask only for the fields that we read, because Neutron checks its policy for every field of every port. */
export const ports = { ...collection('port', 'port', port, true), fields: Object.keys(port.shape) };
export const routers = collection('router', 'router', router, true);
export const securityGroups = collection('security group', 'security_group', securityGroup, true);
export const securityGroupRules = collection('rule', 'security_group_rule', rule);
export const addressGroups = collection('address group', 'address_group', z.object(common));
export const floatingIps: Collection<z.output<typeof floatingIp>> = {
  ...collection('floating IP', 'floatingip', floatingIp, true),
  byName: (address) => ({ floating_ip_address: address }),
};

/** Whether Neutron gives every port an address of this subnet, derived from its MAC, and releases those by itself. */
export function isAutomatic(item: Subnet | undefined): boolean {
  return item?.ipv6_address_mode === 'slaac' || item?.ipv6_address_mode === 'dhcpv6-stateless';
}
