/** The schema fields that the kinds share. */
import * as z from 'zod';
import { size } from '../../../../sdk/index.ts';
import { fitsPath } from '../../../../transport/url.ts';
import { GiB, MiB } from '../../../../util/units.ts';
import { MARK_KEY } from './ownership.ts';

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

export const metadata = stringMap.refine((entries) => !Object.keys(entries).some((key) => key === MARK_KEY), {
  message: `cannot have the key "${MARK_KEY}", which holds the ownership mark`,
  params: { remedy: 'Choose another key.' },
});
