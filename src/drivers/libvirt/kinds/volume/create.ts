/** A volume is created empty in one step and filled in the next, so the state has its id before it holds any data. */

import { setTimeout as pause } from 'node:timers/promises';
import { referenceTo } from '../../../../sdk/index.ts';
import { borrowedExtentsOf, type Extent } from '../../../../toolkit/images/extents.ts';
import { type Image, obtainImage } from '../../../../toolkit/images/image.ts';
import { isDefinite, UserError } from '../../../../util/errors.ts';
import { formatSize } from '../../../../util/units.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools, type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';
import { isLogical, poolLock, probe } from '../pool/operations.ts';
import { resolveObject } from '../shared/lookup.ts';
import { topOf, volumeWithFile, writersOf } from '../shared/recorded.ts';
import { deleteFile, SPARSE_STREAM } from './bytes.ts';
import type { VolumeCreateContext, VolumeStepContext } from './contexts.ts';
import { definition, holdsRawOnly, type Shape } from './definition.ts';
import { resolveTop } from './files.ts';
import { readVolume, refuseIfMisprobed, trueCapacity, type VolumeFacts } from './find.ts';
import { refuseIfUsed, refuseIfWritten } from './guard.ts';
import { writeStamp } from './header.ts';
import { nameFor } from './observe.ts';
import { grow } from './resize.ts';
import { createFlag, isFinished, removeFlag } from './unfinished.ts';

/** Whether an earlier run may have made the volume. `make` also takes over one that a call with no answer has left. */
export const mayBeOlder = ({ resumed, object }: VolumeCreateContext) => resumed || object.createOutcomeUnknown;

/** Returns the pool of the spec, or else that of `neighbour`, or else "default". */
export async function choosePool(
  context: VolumeCreateContext,
  neighbour: VolumeFacts | undefined,
): Promise<PoolHandle> {
  const given = context.spec.pool;
  const pool = await resolveObject(context, pools, 'pool', given ?? referenceTo(neighbour?.handle.pool ?? 'default'));
  if (!given) await context.note({ pool: pool.name });
  return pool;
}

/** A file that is filled later starts with no bytes and grows, so its length shows whether an upload was cut short. */
export async function makeVolume(
  context: VolumeCreateContext,
  pool: PoolHandle,
  shape: Shape,
  filledLater: boolean,
): Promise<VolumeHandle> {
  const name = nameFor(context.object);
  const { createOutcomeUnknown } = context.object;
  const block = await isLogical(context, pool);
  if (block && (shape.format === 'qcow2' || shape.base))
    throw holdsRawOnly(pool, 'Set "format: raw", or use a raw image.');
  if (block && context.spec.size === undefined) await context.note({ createdBytes: shape.bytes });
  const xml = definition(name, filledLater && !block ? { bytes: 0, format: 'raw' } : { ...shape, block });
  const make = async () => {
    // A new device does not look empty, so it needs its flag from the start.
    // A device that is already there may be finished, and must not get one.
    if (filledLater && block && !(await unlessMissing(context.client.call(volumes.byName, { pool, name }))))
      await createFlag(context, pool);
    const made = await context.client.call(volumes.create, { pool, xml, flags: 0 }).catch(async (error: unknown) => {
      if (isDefinite(error) && !createOutcomeUnknown) await removeFlag(context, pool);
      throw error;
    });
    return made.key.startsWith('/') ? made.key : ((await readVolume(context, made))?.path ?? made.key);
  };
  return { pool: pool.name, name, key: await context.make('create', make, poolLock(pool, 'shared')) };
}

/** Runs the step that fills a volume. A volume that an earlier run finished is left as it is: it may have been used. */
export function fillOnce(
  context: VolumeCreateContext,
  pool: PoolHandle,
  volume: VolumeHandle,
  { step, leastBytes, write }: { step: string; leastBytes: number; write(): Promise<void> },
): Promise<void> {
  const work = async () => {
    const found = mayBeOlder(context) ? await readVolume(context, volume) : undefined;
    if (found && (await isFinished(context, pool, found, leastBytes))) return;
    await refuseIfUsed(context, found ? [found] : [], 'overwritten');
    await write();
    await removeFlag(context, pool);
  };
  return context.step(step, work, poolLock(pool, 'shared'));
}

export function upload(
  context: VolumeCreateContext,
  pool: PoolHandle,
  volume: VolumeHandle,
  length: number,
  extents: () => AsyncIterable<Extent>,
): Promise<void> {
  const write = async () => {
    // No guest writes to a seed, so its length is enough.
    if (context.spec.source !== undefined) await createFlag(context, pool);
    await context.client.upload(volumes.upload, { volume, offset: 0, length, flags: SPARSE_STREAM }, extents());
    const stored = await readVolume(context, volume);
    if (!stored?.block && stored?.fileBytes !== length)
      throw new UserError(`the host stored ${stored?.fileBytes ?? 0} of ${length} bytes`, 'Check its free space.');
  };
  return fillOnce(context, pool, volume, { step: 'upload', leastBytes: length, write });
}

async function fill(context: VolumeCreateContext, pool: PoolHandle, volume: VolumeHandle, image: Image): Promise<void> {
  if (context.object.notes.format !== image.format) await context.note({ format: image.format });
  await upload(context, pool, volume, image.fileBytes, () => borrowedExtentsOf(image, context));
  // libvirt probes the new format by itself, but late, and not while the pool is busy. Wait briefly, then refresh.
  for (let attempt = 0; attempt < 5; attempt++) {
    if (image.format !== 'qcow2' || (await readVolume(context, volume))?.format === 'qcow2') return;
    await pause(10);
  }
  await probe(context, pool);
}

/** libvirt copies only into a new volume, so the empty volume, or an unfinished copy, is deleted first. */
function copy(
  context: VolumeCreateContext,
  pool: PoolHandle,
  volume: VolumeHandle,
  original: VolumeFacts,
  shape: Shape,
): Promise<void> {
  const { client } = context;
  const write = async () => {
    await createFlag(context, pool);
    await deleteFile(context, volume);
    // A logical volume cannot be grown afterwards.
    const block = await isLogical(context, pool);
    const xml = definition(volume.name, { ...shape, bytes: block ? shape.bytes : original.capacityBytes, block });
    await client.callWithoutTimeout(volumes.copy, { pool, xml, original: original.handle, flags: 0 }, context.signal);
  };
  return fillOnce(context, pool, volume, { step: 'copy', leastBytes: 1, write });
}

export function stamp(context: VolumeStepContext, pool: PoolHandle, volume: VolumeHandle): Promise<void> {
  const { token } = context.object.mark;
  const work = async () => (await writeStamp(context, volume, token)) && context.note({ stamp: token });
  return context.step('stamp', work, poolLock(pool, 'shared'));
}

export async function create(context: VolumeCreateContext): Promise<void> {
  const { spec } = context;
  const image = spec.source === undefined ? undefined : await obtainImage(spec, context);
  const from = spec.base ?? spec.clone;
  const original = from && (await resolveTop(context, from, spec.base_pool));
  const originalFormat = topOf(context, from)?.format ?? spec.base_format;
  if (spec.clone && original) refuseIfMisprobed(original, originalFormat, 'Use base instead of clone.');
  const leastBytes = image?.virtualBytes ?? (original ? trueCapacity(original, originalFormat) : 0);
  if (spec.size !== undefined && spec.size < leastBytes)
    throw new UserError(`size is less than the ${formatSize(leastBytes)} of its image`, 'Raise it, or leave it out.');
  const pool = await choosePool(context, original);
  const shape = {
    bytes: spec.size ?? leastBytes,
    format: image?.format ?? spec.format ?? 'qcow2',
    base: spec.base && original && { path: original.path, format: originalFormat ?? original.format },
  };
  const filledLater = image !== undefined || spec.clone !== undefined;
  const isNew = !mayBeOlder(context);
  // Plan has refused any writer that this state does not manage, so the overlays of an image need no scan of the host.
  if (original && isNew && writersOf(context, volumeWithFile(context, original.path)?.id ?? original.path).length > 0)
    await refuseIfWritten(context, original, spec.clone ? 'clone' : 'base');
  if (filledLater && isNew) await context.note({ flagged: true });
  if (spec.name !== undefined && isNew) await context.note({ poolUuid: pool.uuid });
  const volume = await makeVolume(context, pool, shape, filledLater);
  if (image) await fill(context, pool, volume, image);
  else if (spec.clone && original) await copy(context, pool, volume, original, shape);
  // An image stays as its source is, so that it can be compared with it.
  if (spec.name !== undefined && isNew && !image && shape.format === 'qcow2') await stamp(context, pool, volume);
  if (filledLater && shape.bytes > leastBytes) await grow(context, pool, volume, shape.bytes);
}
