/** The files that have the data of a volume that moves, and where they go. */
import { nameOf, type Reference, referenceTo } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { tolerating } from '../../../../../util/tolerate.ts';
import { pools } from '../../../api/rpc/procedures.ts';
import { findByNameOrUuid, type Host, resolveObject } from '../../shared/lookup.ts';
import { type Layer, layersOf } from '../../shared/recorded.ts';
import type { TrackedVolume } from '../contexts.ts';
import type { StorageSpec } from '../fields.ts';
import { backingFilesOf, findFile, resolveTop } from '../files.ts';
import { readAfresh, type VolumeFacts } from '../find.ts';
import { createdFormat } from '../incarnation.ts';
import { locate } from '../observe.ts';

/** A file of a backing chain. `format` is what vmctl or the file above has recorded, since a guest can fool a probe. */
export interface Link {
  readonly file: VolumeFacts;
  readonly format: string;
}

/** Top first. */
export type Chain = readonly [Link, ...Link[]];

const plain = (format: string) => (format === 'iso' ? 'raw' : format);

async function linkAt(host: Host, { path, format }: Layer): Promise<Link> {
  const file = await findFile(host, path);
  if (typeof file === 'object') return { file, format };
  if (!file) throw new UserError(`its data is in ${path}, which is gone`, 'Put that file back.');
  throw new UserError(
    `its data is in ${path}, which is in no active pool`,
    'Define a pool for its folder, and start it.',
  );
}

export async function chainFrom(host: Host, { file: listed, format }: Link): Promise<Chain> {
  // libvirt learns only at a refresh that a logical volume was extended, or that a file was rebased.
  const file = listed.block || format === 'qcow2' ? ((await readAfresh(host, listed)) ?? listed) : listed;
  const layers = format === 'qcow2' ? await backingFilesOf(host, file) : [];
  const chain: Chain = [{ file, format }, ...(await Promise.all(layers.map((layer) => linkAt(host, layer))))];
  const last = chain.at(-1) ?? chain[0];
  if (last.format !== 'qcow2' || last.file.backingPath === undefined) return chain;
  throw new UserError(
    `${last.file.path} does not record the full path and the format of its base`,
    `Run "qemu-img rebase -u -b PATH -F FORMAT ${last.file.path}" on its host.`,
  );
}

export async function chainOfVolume(host: Host, object: TrackedVolume): Promise<Chain> {
  const [layer] = layersOf(object);
  if (layer) return chainFrom(host, await linkAt(host, layer));
  const found = await locate(host, object);
  if (!found || 'hidden' in found)
    throw new UserError(`${object.id} cannot be read: ${found?.hidden ?? 'it is gone'}`, 'Check its pool.');
  return chainFrom(host, { file: found.facts, format: plain(createdFormat(object) ?? found.facts.format) });
}

/** The format that its domains are told, which the copy has even if a snapshot has put a qcow2 on top. */
export const formatOfCopy = (object: TrackedVolume, [top]: Chain) => plain(createdFormat(object) ?? top.format);

type Place = Pick<StorageSpec, 'pool' | 'base' | 'clone' | 'base_pool'> & { beside?: Reference };

/** Undefined if the target lacks it. */
export function findOnTarget(host: Host, volume: Reference | undefined, pool: Reference | undefined) {
  return volume && tolerating((error) => error instanceof UserError, resolveTop(host, volume, pool));
}

/** Without a pool in the spec: that of its base or clone, or one named like its present pool, or else "default". */
export async function targetPool(host: Host, spec: Place, [{ file }]: Chain) {
  if (spec.pool) return resolveObject(host, pools, 'pool', referenceTo(nameOf(spec.pool)));
  const neighbour = await findOnTarget(host, spec.base ?? spec.clone ?? spec.beside, spec.base_pool);
  const pool = await findByNameOrUuid(host, pools, (neighbour ?? file).handle.pool);
  return pool ?? resolveObject(host, pools, 'pool', referenceTo('default'));
}
