/** Field types that several kinds use. */
import { textLike } from '../../../../sdk/index.ts';

export const macAddress = textLike(
  /^[\da-f][02468ace](:[\da-f]{2}){5}$/i,
  'Write a unicast address, such as 52:54:00:12:34:56.',
).transform((mac) => mac.toLowerCase());

export const dnsName = textLike(/^[a-z\d_]([\w.-]*[a-z\d])?$/i, 'Use letters, digits, hyphens and dots.');

export const linkName = textLike(/^[^\s/:]{1,15}$/, 'Write the name of a network device, of at most 15 characters.');

export const objectName = textLike(/^[^/\p{Cc}]+$/u, 'A name cannot be empty, or hold a slash or a control character.');

export const hostPath = textLike(/^\/[^\p{Cc}]*$/u, 'Write an absolute path on the host.');
