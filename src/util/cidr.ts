import ipaddr from 'ipaddr.js';

export interface Subnet {
  readonly family: 4 | 6;
  readonly prefix: number;
  /** The network address. */
  readonly first: bigint;
  readonly last: bigint;
}

export function parseAddress(text: string): { family: 4 | 6; value: bigint } | undefined {
  // By itself the library would accept `10.1`, and read `010` as octal.
  if (!ipaddr.IPv4.isValidFourPartDecimal(text) && !ipaddr.IPv6.isValid(text)) return undefined;
  const bytes = ipaddr.parse(text).toByteArray();
  return { family: bytes.length === 4 ? 4 : 6, value: BigInt(`0x${Buffer.from(bytes).toString('hex')}`) };
}

export function formatAddress(family: 4 | 6, value: bigint): string {
  const hex = value.toString(16).padStart(family === 4 ? 8 : 32, '0');
  return ipaddr.fromByteArray([...Buffer.from(hex, 'hex')]).toString();
}

export function parseSubnet(text: string): Subnet | undefined {
  const [, host = '', length] = /^(.+)\/(\d{1,3})$/.exec(text) ?? [];
  const address = parseAddress(host);
  if (!address) return undefined;
  const hostBits = (address.family === 4 ? 32 : 128) - Number(length);
  if (hostBits < 0) return undefined;
  const mask = (1n << BigInt(hostBits)) - 1n;
  return { family: address.family, prefix: Number(length), first: address.value & ~mask, last: address.value | mask };
}

export function formatSubnet(subnet: Subnet): string {
  return `${formatAddress(subnet.family, subnet.first)}/${subnet.prefix}`;
}

export function inSubnet(subnet: Subnet, text: string): boolean {
  const address = parseAddress(text);
  return address?.family === subnet.family && subnet.first <= address.value && address.value <= subnet.last;
}

export function overlap(a: Subnet, b: Subnet): boolean {
  return a.family === b.family && a.first <= b.last && b.first <= a.last;
}

export function standardAddress(text: string): string | undefined {
  const address = parseAddress(text);
  return address && formatAddress(address.family, address.value);
}
