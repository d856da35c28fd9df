/** LXD's `config` maps, whose keys and values are free text. */
import * as z from 'zod';
import { type ExpandTools, known, type Maybe } from '../../../../sdk/index.ts';
import { mapValues, type Path } from '../../../../util/json.ts';
import { parseSize } from '../../../../util/units.ts';

export type Config = Record<string, string>;

/** The key of the mark. Keys that start with it and a dot are vmctl's too. */
export const MARK_KEY = 'user.vmctl';

export function isOwnKey(key: string): boolean {
  return key === MARK_KEY || key.startsWith(`${MARK_KEY}.`);
}

export const configReply = z
  .record(z.string(), z.string())
  .nullish()
  .transform((config): Config => config ?? {});

export function configField(example: string) {
  return z
    .record(z.string(), z.string())
    .default({})
    .describe(`Keys as LXD names them, such as ${example}. Keys that the manifest never set are left alone.`);
}

export function pick<T>(map: Readonly<Record<string, T>>, keeps: (key: string) => boolean): Record<string, T> {
  return Object.fromEntries(Object.entries(map).filter(([key]) => keeps(key)));
}

/** Drops the entries that are undefined. */
export function compact(config: Readonly<Record<string, string | undefined>>): Config {
  return pick(config, (key) => config[key] !== undefined) as Config;
}

const SIZE_KEY = /^(limits\.(memory|disk|hugepages\.\w+)|size|size\.state|volume\.size)$/;

/** Formats a size for LXD, which accepts only a whole number followed directly by the full unit. */
export function lxdSize(bytes: number): string {
  for (const [at, prefix] of [...'PTGM'].entries()) {
    const power = 5 - at;
    if (bytes > 0 && bytes % 1024 ** power === 0) return `${bytes / 1024 ** power}${prefix}iB`;
    if (bytes > 0 && bytes % 1000 ** power === 0) return `${bytes / 1000 ** power}${prefix}B`;
  }
  return `${bytes}B`;
}

/** Parses a size as the server stores it, where a bare number means bytes. */
export function bytesIn(text: unknown): number | undefined {
  if (typeof text !== 'string') return undefined;
  return /^\d+$/.test(text) ? Number(text) : parseSize(text);
}

/** Compares sizes by value, because LXD stores them as they were written. */
export function sameSize(wanted: unknown, seen: unknown, path: Path): boolean {
  return SIZE_KEY.test(String(path.at(-1))) && bytesIn(wanted) !== undefined && bytesIn(wanted) === bytesIn(seen);
}

/** Spells sizes as LXD wants them, and drops empty values, as LXD would. */
export function normalise<T>(
  map: Record<string, T>,
  path: Path,
  refuse: ExpandTools['refuse'],
): Record<string, T | string> {
  const entries = Object.entries(map).flatMap(([key, value]): [string, T | string][] => {
    const problem = (message: string, remedy: string) => refuse({ path: [...path, key], message, remedy });
    if (isOwnKey(key)) problem(`${key} is where vmctl keeps its mark`, 'Use another key.');
    if (value === '') return [];
    if (typeof value === 'string' && `${key}${value}`.includes('\0'))
      problem('LXD would cut the text off at its NUL character', 'Remove that character, or encode the text.');
    if (typeof value === 'string' && key.startsWith('environment.') && value.includes('\n'))
      problem(
        `${key} cannot hold a line break`,
        'Write it on one line. A YAML block ends in one unless it has |- or >-.',
      );
    if (typeof value !== 'string' || !SIZE_KEY.test(key) || value === '0' || value.endsWith('%')) return [[key, value]];
    const bytes = parseSize(value);
    if (bytes !== undefined) return [[key, lxdSize(bytes)]];
    if (/^[\d.]+$/.test(value)) {
      problem(
        `${key} needs a unit: LXD would read it as bytes`,
        `Did you mean ${value}${Number(value) < 128 ? 'GiB' : 'MiB'}?`,
      );
    } else problem(`${key} is not a size`, 'Write it like 512MiB, 8GiB or 20 GB.');
    return [[key, value]];
  });
  return Object.fromEntries(entries);
}

/** Gives a unit to the sizes that the server has as bare numbers, which a manifest may not. */
export function withUnits<T>(map: Readonly<Record<string, T>>): Record<string, T | string> {
  const isBare = (value: T, key: string) => SIZE_KEY.test(key) && /^[1-9]\d*$/.test(String(value));
  return mapValues(map, (value, key) => (isBare(value, key) ? lxdSize(Number(value)) : value));
}

/** Normalises a config. `fields` maps keys to the dedicated fields that set them, and those keys are refused here. */
export function expandConfig(
  config: Maybe<Config>,
  { refuse }: ExpandTools,
  fields: Readonly<Record<string, string | undefined>> = {},
): Maybe<Config> {
  const map = known(config);
  if (!map) return config;
  for (const [key, field] of Object.entries(fields)) {
    if (!field || !Object.hasOwn(map, key)) continue;
    const message = `${key} is set by the field "${field}"`;
    refuse({ path: ['config', key], inKey: true, message, remedy: `Give it as "${field}" only.` });
  }
  return normalise(map, ['config'], refuse);
}

/** Returns the current config without the keys that the manifest has dropped, and with those that it sets. */
export function overlay(current: Config, former: readonly Config[], wanted: Config): Config {
  return { ...pick(current, (key) => !former.some((config) => Object.hasOwn(config, key))), ...wanted };
}
