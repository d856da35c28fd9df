import * as z from 'zod';
import type { ExpandTools, Maybe, Peer, Planned, Reference } from '../../../../sdk/index.ts';
import { reference, Secret, size, Unknown } from '../../../../sdk/index.ts';
import type { ImageSpec } from '../../../../toolkit/images/fields.ts';

export const storageFields = {
  pool: reference('libvirt.pool')
    .optional()
    .describe('Its pool. Defaults to that of its base or clone, then to "default".'),
  size: size.optional().describe('What a guest sees. It can grow in place, also while in use, but not shrink.'),
  format: z
    .enum(['qcow2', 'raw'])
    .optional()
    .describe('For a blank volume or a clone. Defaults to qcow2, but to raw in a declared logical pool.'),
  base: reference('libvirt.volume', 'base_pool').optional().describe('Makes it an overlay on this volume.'),
  clone: reference('libvirt.volume', 'base_pool')
    .optional()
    .describe('Makes it a full copy of this volume, made on the host.'),
  base_pool: reference('libvirt.pool').optional().describe('Where to find a base or clone that is given by name.'),
};

export interface StorageSpec extends ImageSpec {
  /** Without one, the name is made of `stem` and the token. */
  name?: string;
  stem?: string;
  pool?: Reference;
  size?: number;
  format?: 'qcow2' | 'raw';
  base?: Reference;
  clone?: Reference;
  base_pool?: Reference;
  base_format?: string;
  from_machine?: Reference;
  from_disk?: string;
}

/** A volume gets its first content from at most one of these. */
export const ORIGINS = ['source', 'base', 'clone', 'from_machine'] as const;

export const lacksSize = (spec: Planned<StorageSpec>) =>
  [spec.size, spec.image, ...ORIGINS.map((field) => spec[field])].every((value) => value === undefined);

export const NEEDS_SIZE = {
  path: [],
  message: 'a blank disk needs a size',
  remedy: 'Add size, or base, clone or source.',
};

/** The format that a declared volume was created with. libvirt's own answer is a probe, which a guest can fool. */
export function recordedFormat(volume: Peer | undefined): Maybe<string> | undefined {
  const found = volume?.spec.format ?? volume?.attributes?.format;
  const format = found instanceof Secret ? found.reveal() : found;
  if (format === 'iso') return 'raw';
  return typeof format === 'string' || format instanceof Unknown ? format : undefined;
}

/** Returns the pool and format, with their defaults. The pool of an undeclared base or clone is looked up at apply. */
export function storageDefaults(spec: Planned<StorageSpec>, { target, named }: ExpandTools): Planned<StorageSpec> {
  const original = spec.base ?? spec.clone;
  const pool =
    spec.pool ??
    (target(original)?.spec as Planned<StorageSpec> | undefined)?.pool ??
    spec.base_pool ??
    (original === undefined || spec.name !== undefined ? named('libvirt.pool', 'default') : undefined);
  const byDefault = target(pool)?.spec.type === 'logical' && spec.base === undefined ? 'raw' : 'qcow2';
  return { pool, format: spec.source === undefined ? (spec.format ?? byDefault) : undefined };
}
