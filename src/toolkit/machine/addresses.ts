import ipaddr from 'ipaddr.js';
import type { GuestInterface, SeenAddress } from '../../sdk/index.ts';
import { parseAddress } from '../../util/cidr.ts';

const USELESS_RANGES = ['unspecified', 'loopback', 'linkLocal', 'multicast', 'broadcast'];

export function familyOf(address: string): 'ipv4' | 'ipv6' {
  return address.includes(':') ? 'ipv6' : 'ipv4';
}

/** Whether another machine could reach a guest there. */
function isUsable(address: string): boolean {
  return parseAddress(address) !== undefined && !USELESS_RANGES.includes(ipaddr.parse(address).range());
}

export function isOn(nic: GuestInterface, seen: SeenAddress): boolean {
  return nic.mac && seen.mac ? nic.mac.toLowerCase() === seen.mac.toLowerCase() : nic.name === seen.interface;
}

/** Without a prefix length or a zone. */
export function bareAddress({ address }: SeenAddress): string {
  return address.replace(/[/%].*/, '');
}

/** The usable addresses of one interface, or of any, IPv4 first. Use it for the `ip` and `ips` attributes too. */
export function addressesOn(nic: GuestInterface | undefined, seen: readonly SeenAddress[]): string[] {
  const bare = seen.filter((one) => !nic || isOn(nic, one)).map(bareAddress);
  return [...new Set(bare)].filter(isUsable).sort((a, b) => familyOf(a).localeCompare(familyOf(b)));
}
