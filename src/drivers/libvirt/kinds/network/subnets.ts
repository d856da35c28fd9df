/** The subnets of a network, as its spec and its XML give them. */

import { formatAddress, inSubnet, parseSubnet, type Subnet } from '../../../../util/cidr.ts';
import type { Element } from '../../../../util/xml.ts';
import type { NetworkSpec } from './schema.ts';

export function subnetOf({ attributes: { address, prefix, netmask = '' } }: Element): Subnet | undefined {
  const ones = (part: string) => Number(part).toString(2).replaceAll('0', '').length;
  return parseSubnet(`${address}/${prefix ?? netmask.split('.').reduce((sum, part) => sum + ones(part), 0)}`);
}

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

export function hostAddressIn(subnet: Subnet, given: readonly string[] = []): string {
  return given.find((address) => inSubnet(subnet, address)) ?? formatAddress(subnet.family, subnet.first + 1n);
}
