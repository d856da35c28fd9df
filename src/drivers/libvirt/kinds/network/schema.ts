import * as z from 'zod';
import { cidr, type ExpandTools, hasUnknown, ipAddress, known, type Planned, textLike } from '../../../../sdk/index.ts';
import { parseAddress, parseSubnet, type Subnet } from '../../../../util/cidr.ts';
import type { Path } from '../../../../util/json.ts';
import { objectName } from '../../api/objects.ts';
import { checkPatch, xmlPatch } from '../../api/xml/patch.ts';
import { dnsName, holds, linkName, macAddress } from '../shared/addresses.ts';

const rangeSchema = z.strictObject({
  start: ipAddress.describe('The first address.'),
  end: ipAddress.describe('The last address.'),
});

const reservationSchema = z.strictObject({
  ip: ipAddress.describe('The address. It identifies the reservation.'),
  mac: macAddress.optional().describe('Whose it is. IPv4 only.'),
  hostname: dnsName.optional().describe('Its name in DNS. Without mac, it goes to the guest that asks by this name.'),
});

const hostSchema = z.strictObject({
  ip: ipAddress.describe('The address. It identifies the record.'),
  names: z.array(dnsName).min(1).describe('The names that resolve to it.'),
});

const forwarderSchema = z.strictObject({
  address: ipAddress.optional().describe('The server to ask. Without it, the domain is answered locally.'),
  domain: dnsName.optional().describe('Only for names in this domain.'),
});

export const schema = z.strictObject({
  name: objectName.describe('Its name on the host.'),
  mode: z
    .enum(['nat', 'route', 'open', 'isolated', 'bridge'])
    .default('nat')
    .describe('How guests reach the outside. open is route with no firewall rules; bridge joins a bridge of the host.'),
  bridge: linkName.optional().describe('The bridge to join in bridge mode. Otherwise a name for its own bridge.'),
  forward_device: linkName.optional().describe('Limits nat or route to this device of the host.'),
  addresses: z.array(cidr).default([]).describe('Its IPv4 and IPv6 subnets. The host takes the first address of each.'),
  mtu: z.int().min(68).max(65_535).optional().describe('Defaults to 1500.'),
  dhcp: z.boolean().default(true).describe('Whether guests are given addresses, from the first subnet of each family.'),
  dhcp_ranges: z.array(rangeSchema).optional().describe('What DHCP hands out. Defaults to the rest of the subnet.'),
  reservations: z
    .array(reservationSchema)
    .optional()
    .describe("Fixed addresses for guests that are declared elsewhere. A domain's own go in its interface's ip."),
  dns: z.boolean().optional().describe('Whether the host answers DNS queries on it. Defaults to true.'),
  domain: dnsName.optional().describe("The DNS domain of its guests' names."),
  local_only: z.boolean().optional().describe('Names in its domain are never forwarded.'),
  dns_hosts: z.array(hostSchema).optional().describe('Extra DNS records.'),
  dns_forwarders: z
    .array(forwarderSchema)
    .optional()
    .describe("Where other queries go. Defaults to the host's servers."),
  dnsmasq_options: z
    .array(textLike(/^[^\p{Cc}]+$/u, 'Write one line of dnsmasq.conf, such as cname=www,web.'))
    .optional()
    .describe("Extra lines for dnsmasq's configuration."),
  running: z.boolean().default(true).describe('Whether it is active.'),
  autostart: z.boolean().default(true).describe('Whether it starts with the host.'),
  xml_patch: xmlPatch,
});

export type NetworkSpec = z.output<typeof schema>;
type Refuse = (path: Path, message: string, remedy: string) => void;

const NEED_A_SUBNET = [
  'dhcp_ranges',
  'reservations',
  'dns_hosts',
  'dns_forwarders',
  'domain',
  'dnsmasq_options',
] as const;
/** libvirt refuses a larger DHCP range. */
export const LARGEST_RANGE = 65_535n;

export function subnetsOf({ addresses }: Pick<NetworkSpec, 'addresses'>): Subnet[] {
  return addresses.flatMap((text) => parseSubnet(text) ?? []);
}

/** libvirt serves DHCP on one subnet of each family. */
export function servedSubnets(spec: Pick<NetworkSpec, 'addresses'>): Subnet[] {
  const subnets = subnetsOf(spec);
  return subnets.filter((subnet) => subnets.find(({ family }) => family === subnet.family) === subnet);
}

function validateMode(spec: Planned<NetworkSpec>, refuse: Refuse): void {
  const mode = known(spec.mode);
  const bare = known(spec.addresses)?.length === 0;
  if (mode === 'bridge') {
    if (spec.bridge === undefined)
      refuse([], 'bridge mode needs a bridge', 'Add "bridge: br0", naming one of the host.');
    const extra = bare
      ? (['mtu', 'dns', ...NEED_A_SUBNET] as const).find((field) => spec[field] !== undefined)
      : 'addresses';
    if (extra) refuse([extra], `${extra} cannot be used in bridge mode`, 'Remove it: the bridge belongs to the host.');
  } else if (bare && mode !== undefined && mode !== 'isolated') {
    const remedy = 'Add "addresses: [10.10.0.0/24]", or set "mode: isolated".';
    refuse([], `a ${mode === 'nat' ? 'NAT' : mode} network needs a subnet`, remedy);
  } else if (bare) {
    for (const field of NEED_A_SUBNET)
      if (spec[field] !== undefined) refuse([field], `${field} needs a subnet`, 'Add addresses.');
  }
  if (spec.forward_device !== undefined && mode !== undefined && mode !== 'nat' && mode !== 'route')
    refuse(['forward_device'], 'forward_device needs the nat or route mode', 'Remove it.');
}

function validateDhcp(spec: NetworkSpec, refuse: Refuse): void {
  for (const [at, { first, last }] of subnetsOf(spec).entries()) {
    if (last - first < 3n)
      refuse(['addresses', at], 'this subnet has no room for a guest', 'Use a shorter prefix, such as /24.');
  }
  const served = servedSubnets(spec);
  const within = 'DHCP serves the first subnet of each family. Choose addresses in it.';
  if (!spec.dhcp && spec.dhcp_ranges?.length) refuse(['dhcp_ranges'], 'dhcp_ranges needs dhcp', 'Remove one of them.');
  for (const [at, { start, end }] of spec.dhcp_ranges?.entries() ?? []) {
    const length = (parseAddress(end)?.value ?? 0n) - (parseAddress(start)?.value ?? 0n);
    if (!served.some((subnet) => holds(subnet, start) && holds(subnet, end)))
      refuse(['dhcp_ranges', at], 'this range is outside the subnet', within);
    else if (length < 0n || length >= LARGEST_RANGE)
      refuse(['dhcp_ranges', at], `a range holds from 1 to ${LARGEST_RANGE} addresses`, 'Check its start and end.');
  }
  for (const [at, { ip, mac, hostname }] of spec.reservations?.entries() ?? []) {
    const path = ['reservations', at];
    if (!served.some((subnet) => holds(subnet, ip))) refuse([...path, 'ip'], `${ip} is outside the subnet`, within);
    if (ip.includes(':') && mac) refuse([...path, 'mac'], 'DHCPv6 does not go by MAC', 'Give hostname instead.');
    if (!mac && !hostname) refuse(path, 'a reservation needs a mac or a hostname', 'Say whose address it is.');
  }
}

function validateDns(spec: Planned<NetworkSpec>, refuse: Refuse): void {
  if (spec.local_only !== undefined && spec.domain === undefined)
    refuse(['local_only'], 'local_only needs domain', 'Add one.');
  for (const field of ['dns_hosts', 'dns_forwarders'] as const)
    if (spec.dns === false && known(spec[field])?.length) refuse([field], `${field} needs dns`, 'Remove "dns: false".');
  for (const [at, forwarder] of known(spec.dns_forwarders)?.entries() ?? []) {
    if (!hasUnknown(forwarder) && Object.keys(forwarder).length === 0)
      refuse(['dns_forwarders', at], 'a forwarder needs an address or a domain', 'Add one.');
  }
  for (const field of ['reservations', 'dns_hosts'] as const) {
    const ips = (known(spec[field]) ?? []).map((item) => known(known(item)?.ip));
    const at = ips.findIndex((ip, place) => ip !== undefined && ips.indexOf(ip) !== place);
    if (at >= 0) refuse([field, at], `two ${field} both have ${ips[at]}`, 'Keep one entry for each address.');
  }
}

export function expand(spec: Planned<NetworkSpec>, tools: ExpandTools): Planned<NetworkSpec> {
  const refuse: Refuse = (path, message, remedy) => tools.refuse({ path, message, remedy });
  validateMode(spec, refuse);
  if (!hasUnknown([spec.addresses, spec.dhcp, spec.dhcp_ranges, spec.reservations]))
    validateDhcp(spec as NetworkSpec, refuse);
  validateDns(spec, refuse);
  checkPatch(spec.xml_patch, tools);
  return spec;
}
