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

/** OpenStack counts in whole units. */
export function sizeIn(unit: 'MiB' | 'GiB'): typeof size {
  const params = { remedy: `Write it like 2${unit}.` };
  return size
    .refine((bytes) => bytes % { MiB, GiB }[unit] === 0, { message: `must be a whole number of ${unit}`, params })
    .meta({ role: { type: 'size' } });
}

/** A key that is dropped from the manifest is deleted through its URL. */
export const keyedText = z
  .record(z.string().min(1).max(255), z.string().max(255))
  .refine((entries) => Object.keys(entries).every(fitsPath), {
    message: 'cannot have a key that no URL can name, such as "." or ".."',
    params: { remedy: 'Choose another key.' },
  });

export const metadata = keyedText.refine((entries) => !Object.keys(entries).some((key) => key === MARK_KEY), {
  message: `cannot have the key "${MARK_KEY}", which holds the ownership mark`,
  params: { remedy: 'Choose another key.' },
});

export function withoutMark(entries: Readonly<Record<string, string>>): Record<string, string> {
  return Object.fromEntries(Object.entries(entries).filter(([key]) => key !== MARK_KEY));
}

/** The keys of a map that an earlier spec set, the cloud still has, and the manifest has dropped. */
export function droppedKeys<Field extends string>(
  context: {
    readonly spec: { readonly [K in Field]?: object };
    readonly formerSpecs: readonly { readonly [K in Field]?: object }[];
    readonly seen: { readonly values: { readonly [K in Field]?: object | null } };
  },
  field: Field,
): string[] {
  const has = (map: object | null | undefined, key: string) => Object.hasOwn(map ?? {}, key);
  return Object.keys(context.seen.values[field] ?? {}).filter(
    (key) => !has(context.spec[field], key) && context.formerSpecs.some((former) => has(former[field], key)),
  );
}

/** IPv4 first. */
export function addressAttributes(addresses: readonly string[]): { ip: string | null; ips: string[] } {
  const ips = addresses.toSorted((a, b) => Number(a.includes(':')) - Number(b.includes(':')));
  return { ip: ips[0] ?? null, ips };
}
