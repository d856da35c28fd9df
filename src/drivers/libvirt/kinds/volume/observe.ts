/** Finds the volume of a record. libvirt keeps no metadata for volumes, so there is no mark to look for. */

import { basename, dirname } from 'node:path';
import type { Observation, ObserveResult } from '../../../../sdk/index.ts';
import { nameOf, referenceTo, shortToken } from '../../../../sdk/index.ts';
import { MiB } from '../../../../util/units.ts';
import { type PoolHandle, pools } from '../../api/rpc/procedures.ts';
import { findByNameOrUuid, type Host } from '../shared/lookup.ts';
import { layersOf } from '../shared/recorded.ts';
import { domainsUsing } from '../shared/usage.ts';
import { type Stack, stackOf } from './chain/layers.ts';
import type { TrackedVolume } from './contexts.ts';
import type { StorageSpec } from './fields.ts';
import { findVolume, trueCapacity, type VolumeFacts } from './find.ts';
import { createdFormat, isAnother, isFilledLater, isRoundedFrom } from './incarnation.ts';
import { vacatedName } from './trash/names.ts';
import { findSidecar } from './trash/sidecar.ts';
import { findSpare } from './trash/spare.ts';
import { findFlag, wasFilled } from './unfinished.ts';

/** An empty qcow2 has a header and a few tables. */
const EMPTY_BYTES = MiB;

export function nameFor(object: TrackedVolume): string {
  const { spec, mark, id, notes } = object;
  if (notes.vacated) return vacatedName(object);
  return spec.name ?? (id ? basename(id) : `${spec.stem}-${shortToken(mark.token)}.${spec.format ?? 'img'}`);
}

/** The pool that it was created in. That is in the notes if the spec names none, or has followed a move. */
export function poolNameFor({ spec, notes }: TrackedVolume): string | undefined {
  return notes.pool ?? (spec.pool && nameOf(spec.pool));
}

export async function findPool(host: Host, object: TrackedVolume): Promise<PoolHandle | undefined> {
  const name = poolNameFor(object);
  return name === undefined ? undefined : findByNameOrUuid(host, pools, name);
}

export function observationOf(facts: VolumeFacts, pool: PoolHandle, object?: TrackedVolume): Observation<StorageSpec> {
  const { handle, path, block } = facts;
  const format = (object && createdFormat(object)) ?? facts.format;
  const capacityBytes = trueCapacity(facts, format);
  // LVM rounds a size up, and only lvextend changes it. Report the size last applied, so that a larger one in the
  // manifest is still an update, which tells the guest.
  const applied = block || object?.notes.rounded ? (object?.spec.size ?? object?.notes.createdBytes) : undefined;
  const size = Math.min(applied ?? capacityBytes, capacityBytes);
  const hasFollowed = object?.spec.pool && nameOf(object.spec.pool) !== pool.name && object.notes.pool === pool.name;
  return {
    id: path,
    values: { name: handle.name, ...(!hasFollowed && { pool: referenceTo(pool.uuid, pool.name) }), size },
    attributes: { path, format, capacity: capacityBytes, layers: [] },
  };
}

/**
 * Whether an interrupted create may have made this volume. A generated name proves it, since it holds the token. A
 * volume that the user named must be empty, unused, and shaped like the spec.
 */
async function couldBeOurs(host: Host, object: TrackedVolume, facts: VolumeFacts): Promise<boolean> {
  const { spec, notes } = object;
  if (spec.name === undefined) return true;
  // It has gone from the trash, and only its sidecar is left.
  if (notes.label !== undefined) return false;
  const filledLater = isFilledLater(object);
  const blank = facts.format === spec.format && facts.allocatedBytes < (spec.format === 'raw' ? 8192 : EMPTY_BYTES);
  const empty = facts.block || (filledLater ? facts.fileBytes === 0 : blank);
  const sized = filledLater || spec.size === undefined || isRoundedFrom(spec.size, facts.capacityBytes, facts.block);
  const based = (facts.backingPath !== undefined) === (spec.base !== undefined && !filledLater);
  return empty && sized && based && (await domainsUsing(host, facts)).length === 0;
}

export async function locate(
  host: Host,
  object: TrackedVolume,
): Promise<{ pool: PoolHandle; facts: VolumeFacts } | { hidden: string } | undefined> {
  const poolName = poolNameFor(object);
  const pool = await findPool(host, object);
  if (!pool) return object.id === undefined ? undefined : { hidden: `its pool "${poolName}" is not defined` };
  const facts = await findVolume(host, pool, nameFor(object));
  if (facts === 'inactive') return { hidden: `its pool "${poolName}" is not active` };
  if (!facts) return undefined;
  const isOurs =
    object.id === undefined ? await couldBeOurs(host, object, facts) : !(await isAnother(host, object, pool, facts));
  return isOurs ? { pool, facts } : undefined;
}

export async function findOwnFile(host: Host, object: TrackedVolume): Promise<VolumeFacts | undefined> {
  const found = await locate(host, object);
  return found && 'facts' in found ? found.facts : undefined;
}

export async function hasTraces(host: Host, object: TrackedVolume): Promise<boolean> {
  const pool = await findPool(host, object);
  if (pool && (object.notes.scratch || object.notes.mirror)) return true;
  return !!pool && ((await findFlag(host, object, pool)) ?? (await findSidecar(host, object, pool))) !== undefined;
}

/** A kept volume has its own path as its id for as long as it has a file there, so that a plan knows whose that is. */
async function idOfKept(host: Host, object: TrackedVolume, id: string): Promise<string> {
  const pool = object.notes.vacated && (await findPool(host, object));
  const spare = pool && (await findSpare(host, object, pool));
  return spare ? spare.path : `${dirname(id)}/${nameFor(object)}`;
}

/** A volume keeps its id and name when its disk moves to another file, even if its own file is then deleted. */
function withLayers(
  object: TrackedVolume,
  own: Observation<StorageSpec> | undefined,
  stack: Stack,
): Observation<StorageSpec> {
  const { id = '', attributes, deleting } = object;
  const size = stack.capacityBytes ?? Number(attributes.capacity);
  return {
    id,
    values: { ...own?.values, size, ...(stack.pool && { movedTo: stack.pool }) },
    attributes: { ...(own?.attributes ?? attributes), capacity: size, layers: [...stack.layers] },
    beingDeleted: deleting && stack.capacityBytes === undefined,
  };
}

async function observeFiles(host: Host, object: TrackedVolume): Promise<ObserveResult<StorageSpec>> {
  const found = await locate(host, object);
  if (found && 'hidden' in found) {
    // The pool that a disk has left may be retired. One that is only stopped may still have the disk's real file.
    const mayHaveLeft = layersOf(object).length > 0 || !(await findPool(host, object));
    const stack = mayHaveLeft ? await stackOf(host, object, undefined) : undefined;
    return stack?.pool ? withLayers(object, undefined, stack) : found;
  }
  const own = found && observationOf(found.facts, found.pool, object);
  const stack = await stackOf(host, object, found?.facts);
  if (stack.layers.length > 0 && (own || stack.capacityBytes !== undefined)) return withLayers(object, own, stack);
  if (!found) return (await hasTraces(host, object)) ? { traces: true } : undefined;
  // If it was filled and is now empty, it is another volume with the same name.
  return wasFilled(object) && found.facts.fileBytes === 0 && !found.facts.block ? undefined : own;
}

export async function observe(host: Host, object: TrackedVolume): Promise<ObserveResult<StorageSpec>> {
  const seen = await observeFiles(host, object);
  if (object.notes.replaces && !object.spare && seen && 'id' in seen)
    return { ...seen, unfinished: { reason: 'some of its users may still name its old file', restart: false } };
  const mayMove = object.kept && object.spec.name !== undefined;
  return mayMove && seen && 'id' in seen && seen.id.startsWith('/')
    ? { ...seen, id: await idOfKept(host, object, seen.id) }
    : seen;
}
