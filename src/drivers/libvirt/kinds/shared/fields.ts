/** Field types that several kinds use. */
import * as z from 'zod';
import { textLike } from '../../../../sdk/index.ts';

export const macAddress = textLike(
  /^[\da-f][02468ace](:[\da-f]{2}){5}$/i,
  'Write a unicast address, such as 52:54:00:12:34:56.',
).transform((mac) => mac.toLowerCase());

export const dnsName = textLike(/^[a-z\d_]([\w.-]*[a-z\d])?$/i, 'Use letters, digits, hyphens and dots.');

export const linkName = textLike(
  /^(?!\.\.?$)[^\s/:\p{C}]{1,15}$/u,
  'Write the name of a network device, of at most 15 characters.',
);

/** Text that XML can carry. Tabs and line breaks are the only control characters that it has. */
export const xmlText = z.string().refine((text) => !/[^\t\n\r -\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/u.test(text), {
  message: 'holds a control character, which libvirt cannot store',
  params: { remedy: 'Remove it. In double quotes, YAML reads \\a, \\b, \\e, \\f, \\v and \\0 as control characters.' },
});

/** libvirt builds paths from a name: a domain called ".." makes it delete the snapshots of all other domains. */
function fileName(mostBytes: number) {
  return xmlText
    .refine((name) => /^(?!\.\.?$)[^/\p{Cc}]+$/u.test(name), {
      message: 'is not valid here',
      params: { remedy: 'A name cannot be empty, "." or "..", or hold a slash or a control character.' },
    })
    .refine((name) => Buffer.byteLength(name) <= mostBytes, {
      message: 'is too long for the name of a file',
      params: { remedy: `Use at most ${mostBytes} bytes.` },
    });
}

export const objectName = fileName(255);

/** libvirt writes the definition of a domain or network to NAME.xml.new first. */
export const definitionName = fileName(255 - '.xml.new'.length);

export const hostPath = textLike(/^\/[^\p{Cc}]*$/u, 'Write an absolute path on the host.');
