/** Fields for MAC addresses, IP addresses and DNS names, in the spelling that libvirt gives back. */
import * as z from 'zod';
import { reject, textLike } from '../../manifest/fields.ts';
import { formatAddress, parseAddress, type Subnet } from '../../support/cidr.ts';

export const macAddress = textLike(
  /^[\da-f][02468ace](:[\da-f]{2}){5}$/i,
  'Write a unicast address, such as 52:54:00:12:34:56.',
).transform((mac) => mac.toLowerCase());

export function standardAddress(text: string): string | undefined {
  const address = parseAddress(text);
  return address && formatAddress(address.family, address.value);
}

export const ipAddress = z
  .string()
  .transform(
    (text, context) =>
      standardAddress(text) ??
      reject(context, 'is not an IP address', 'Write it like 10.10.0.5, with no prefix length.'),
  );

export const dnsName = textLike(/^[a-z\d_]([\w.-]*[a-z\d])?$/i, 'Use letters, digits, hyphens and dots.');

export const linkName = textLike(/^[^\s/:]{1,15}$/, 'Write the name of a network device, of at most 15 characters.');

export function holds(subnet: Subnet, text: string): boolean {
  const address = parseAddress(text);
  return address?.family === subnet.family && subnet.first <= address.value && address.value <= subnet.last;
}
