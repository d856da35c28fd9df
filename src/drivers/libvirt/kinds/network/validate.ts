/** Checks that the fields of a network fit together. Asks no host. */

import { type ExpandTools, hasUnknown, known, type Planned } from '../../../../sdk/index.ts';
import {
  formatAddress,
  formatSubnet,
  inSubnet,
  parseAddress,
  parseSubnet,
  standardAddress,
} from '../../../../util/cidr.ts';
import type { Path } from '../../../../util/json.ts';
import { checkPatch } from '../shared/xml/patch.ts';
import type { NetworkSpec } from './schema.ts';
import { hostAddressIn, LARGEST_RANGE, servedSubnets, subnetsOf } from './subnets.ts';

type Refuse = (path: Path, message: string, remedy: string) => void;

const NEED_A_SUBNET = [
  'host_addresses',
  'dhcp_ranges',
  'reservations',
  'dns_hosts',
  'dns_forwarders',
  'domain',
  'dnsmasq_options',
] as const;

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
    if (!served.some((subnet) => inSubnet(subnet, start) && inSubnet(subnet, end)))
      refuse(['dhcp_ranges', at], 'this range is outside the subnet', within);
    else if (length < 0n || length >= LARGEST_RANGE)
      refuse(['dhcp_ranges', at], `a range holds from 1 to ${LARGEST_RANGE} addresses`, 'Check its start and end.');
  }
  for (const [at, { ip, mac, hostname }] of spec.reservations?.entries() ?? []) {
    const path = ['reservations', at];
    if (!served.some((subnet) => inSubnet(subnet, ip))) refuse([...path, 'ip'], `${ip} is outside the subnet`, within);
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

function validateHostAddresses(spec: NetworkSpec, refuse: Refuse): void {
  for (const [at, address] of spec.host_addresses?.entries() ?? []) {
    const subnet = subnetsOf(spec).find((one) => inSubnet(one, address));
    const value = parseAddress(address)?.value;
    if (!subnet || value === subnet.first || (subnet.family === 4 && value === subnet.last))
      refuse(['host_addresses', at], `${address} is no usable address of a subnet`, 'Choose one inside addresses.');
    else if (spec.host_addresses?.findIndex((other) => inSubnet(subnet, other)) !== at)
      refuse(['host_addresses', at], `the host already has an address in ${formatSubnet(subnet)}`, 'Keep one of them.');
  }
}

/** Drops the host bits of each subnet. People write 10.0.0.254/24 to give the host that address, so say that it does not. */
function standardSubnets({ addresses, host_addresses }: Planned<NetworkSpec>, { warn }: ExpandTools) {
  const standard = known(addresses)?.map((text, at) => {
    const subnet = typeof text === 'string' && parseSubnet(text);
    if (!subnet) return text;
    const written = standardAddress(text.replace(/\/.*/, ''));
    const host = hasUnknown(host_addresses) ? written : hostAddressIn(subnet, host_addresses as string[] | undefined);
    if (written !== host && written !== formatAddress(subnet.family, subnet.first))
      warn({
        path: ['addresses', at],
        message: `${text} gives the host the address ${host}, not ${written}`,
        remedy: `Write ${formatSubnet(subnet)}, and add "host_addresses: [${written}]" if the host is to have that.`,
      });
    return formatSubnet(subnet);
  });
  return standard ?? addresses;
}

export function expand(written: Planned<NetworkSpec>, tools: ExpandTools): Planned<NetworkSpec> {
  const spec = { ...written, addresses: standardSubnets(written, tools) };
  const refuse: Refuse = (path, message, remedy) => tools.refuse({ path, message, remedy });
  validateMode(spec, refuse);
  if (!hasUnknown([spec.addresses, spec.dhcp, spec.dhcp_ranges, spec.reservations]))
    validateDhcp(spec as NetworkSpec, refuse);
  if (!hasUnknown([spec.addresses, spec.host_addresses])) validateHostAddresses(spec as NetworkSpec, refuse);
  validateDns(spec, refuse);
  checkPatch(spec.xml_patch, tools);
  return spec;
}
