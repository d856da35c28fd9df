/** The schema fields that the kinds share. */
import * as z from 'zod';
import { type Rule, size } from '../../../../sdk/index.ts';
import { fitsPath } from '../../../../transport/url.ts';
import { GiB, MiB } from '../../../../util/units.ts';
import { isOwnKey, MARK_KEY, PORT_KEY, SOURCE_KEY, TRASH_KEY } from './ownership.ts';

export const objectName = z
  .string()
  .trim()
  .min(1)
  .max(255)
  .describe('Its name, which need not be unique in the cloud.');

/** OpenStack takes sizes only in whole units. */
export function sizeIn(unit: 'MiB' | 'GiB'): typeof size {
  const params = { remedy: `Write it like 2${unit}.` };
  return size
    .refine((bytes) => bytes % { MiB, GiB }[unit] === 0, { message: `must be a whole number of ${unit}`, params })
    .meta({ role: { type: 'size' } });
}

/** Each key must be usable in a URL path, because that is how a key is deleted. */
export const stringMap = z
  .record(z.string().min(1).max(255), z.string().max(255))
  .refine((entries) => Object.keys(entries).every(fitsPath), {
    message: 'cannot have a key that no URL can name, such as "." or ".."',
    params: { remedy: 'Choose another key.' },
  });

export const metadata = stringMap.refine((entries) => !Object.keys(entries).some(isOwnKey), {
  message: `cannot have the key "${MARK_KEY}", which holds the ownership mark, or ${TRASH_KEY}, ${SOURCE_KEY} or ${PORT_KEY}N`,
  params: { remedy: 'Choose another key.' },
});

/** Nova and Cinder refuse other keys, and in a replacement they would do so after the old object has gone. */
export function withPlainKeys(map: z.ZodType<Record<string, string>>, further = '') {
  const pattern = new RegExp(String.raw`^[\w :.${further}-]+$`);
  return map.refine((entries) => Object.keys(entries).every((key) => pattern.test(key)), {
    message: 'has a key that the cloud does not take',
    params: { remedy: `Use ASCII letters, digits, spaces and any of -_:.${further}` },
  });
}

/** What Nova takes as a name or a description. Its pattern lets one final line feed pass. */
export function printable(field: z.ZodString): z.ZodString {
  return field.refine((text) => /^[^\p{C}\p{Zl}\p{Zp}\u{10000}-\u{10ffff}]*\n?$/u.test(text), {
    message: 'has a character that Nova does not take',
    params: { remedy: 'Write one line, with no tab, control character or emoji.' },
  });
}

/** For text whose outer white space the manifest or the service strips, while the other keeps it. */
export const trimmedText: Rule = {
  effect: 'none',
  same: (wanted, seen) => String(wanted).trim() === String(seen).trim(),
};

/** Nova and Cinder do not tell an empty text from none, so it reads as what the manifest has. */
export function textOrNull(shown: string, written: string | undefined): string | null {
  return shown || (written?.trim() === '' ? '' : null);
}
