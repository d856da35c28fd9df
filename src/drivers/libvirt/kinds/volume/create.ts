/** A volume is created empty in one step and filled in the next, so the state has its id before it holds any data. */

import { setTimeout as pause } from 'node:timers/promises';
import { referenceTo } from '../../../../sdk/index.ts';
import { borrowedExtentsOf, type Extent } from '../../../../toolkit/images/extents.ts';
import { type Image, obtainImage } from '../../../../toolkit/images/image.ts';
import { UserError } from '../../../../util/errors.ts';
import { formatSize } from '../../../../util/units.ts';
import { element, serialise } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools, type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';
import { isLogical, poolLock, whenNotBusy } from '../pool/operations.ts';
import { resolveObject } from '../shared/lookup.ts';
import type { VolumeCreateContext } from './contexts.ts';
import { isMisprobed, readVolume, resolveVolume, trueCapacity, type VolumeFacts } from './find.ts';
import { refuseIfUsed } from './guard.ts';
import { nameFor } from './observe.ts';
import { grow } from './resize.ts';

const SPARSE_STREAM = 1;

export interface Shape {
  readonly bytes: number;
  readonly format: string;
  readonly base?: { readonly path: string; readonly format: string };
  readonly block?: boolean;
}

function definition(name: string, { bytes, format, base, block }: Shape): string {
  const formatElement = (type: string) => element('format', { type: type === 'iso' ? 'raw' : type });
  return serialise(
    element(
      'volume',
      {},
      element('name', {}, name),
      element('capacity', {}, bytes),
      // In LVM, an allocation below the capacity would create a snapshot volume, which breaks when it fills.
      element('allocation', {}, block ? bytes : 0),
      element('target', {}, !block && formatElement(format)),
      base && element('backingStore', {}, element('path', {}, base.path), formatElement(base.format)),
    ),
  );
}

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
  const block = await isLogical(context, pool);
  if (block && (shape.format === 'qcow2' || shape.base))
    throw new UserError(
      `the logical pool "${pool.name}" holds raw volumes only`,
      'Set "format: raw", or use a raw image.',
    );
  const xml = definition(name, filledLater && !block ? { bytes: 0, format: 'raw' } : { ...shape, block });
  const make = async () => {
    const made = await context.client.call(volumes.create, { pool, xml, flags: 0 });
    return made.key.startsWith('/') ? made.key : ((await readVolume(context, made))?.path ?? made.key);
  };
  return { pool: pool.name, name, key: await context.make('create', make, poolLock(pool, 'shared')) };
}

export function upload(
  context: VolumeCreateContext,
  pool: PoolHandle,
  volume: VolumeHandle,
  length: number,
  extents: () => AsyncIterable<Extent>,
): Promise<void> {
  const send = async () => {
    if (context.resumed) await refuseIfUsed(context, await readVolume(context, volume), 'overwritten');
    await context.client.upload(volumes.upload, { volume, offset: 0, length, flags: SPARSE_STREAM }, extents());
    const stored = await readVolume(context, volume);
    if (!stored?.block && stored?.fileBytes !== length)
      throw new UserError(`the host stored ${stored?.fileBytes ?? 0} of ${length} bytes`, 'Check its free space.');
  };
  return context.step('upload', send, poolLock(pool, 'shared'));
}

async function fill(context: VolumeCreateContext, pool: PoolHandle, volume: VolumeHandle, image: Image): Promise<void> {
  if (context.object.notes.format !== image.format) await context.note({ format: image.format });
  await upload(context, pool, volume, image.fileBytes, () => borrowedExtentsOf(image, context));
  // libvirt probes the new format by itself, but late, and not while the pool is busy. Wait briefly, then refresh.
  for (let attempt = 0; attempt < 5; attempt++) {
    if (image.format !== 'qcow2' || (await readVolume(context, volume))?.format === 'qcow2') return;
    await pause(10);
  }
  const refresh = () => whenNotBusy(context, () => context.client.call(pools.refresh, { pool, flags: 0 }));
  await context.step('probe', refresh, poolLock(pool, 'exclusive'));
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
  const work = async () => {
    if (context.resumed) await refuseIfUsed(context, await readVolume(context, volume), 'overwritten');
    await unlessMissing(whenNotBusy(context, () => client.call(volumes.delete, { volume, flags: 0 })));
    const xml = definition(volume.name, {
      ...shape,
      bytes: original.capacityBytes,
      block: await isLogical(context, pool),
    });
    await client.callWithoutTimeout(volumes.copy, { pool, xml, original: original.handle, flags: 0 }, context.signal);
  };
  return context.step('copy', work, poolLock(pool, 'shared'));
}

export async function create(context: VolumeCreateContext): Promise<void> {
  const { spec } = context;
  const image = spec.source === undefined ? undefined : await obtainImage(spec, context);
  const from = spec.base ?? spec.clone;
  const original = from && (await resolveVolume(context, from, spec.base_pool));
  if (spec.clone && original && isMisprobed(original, spec.base_format)) {
    const message = `${original.path} is raw, but libvirt takes its content for ${original.format}, and would miscopy it`;
    throw new UserError(message, 'Use base instead of clone.');
  }
  const leastBytes = image?.virtualBytes ?? (original ? trueCapacity(original, spec.base_format) : 0);
  if (spec.size !== undefined && spec.size < leastBytes)
    throw new UserError(`size is less than the ${formatSize(leastBytes)} of its image`, 'Raise it, or leave it out.');
  const pool = await choosePool(context, original);
  const shape = {
    bytes: spec.size ?? leastBytes,
    format: image?.format ?? spec.format ?? 'qcow2',
    base: spec.base && original && { path: original.path, format: spec.base_format ?? original.format },
  };
  const filledLater = image !== undefined || spec.clone !== undefined;
  const volume = await makeVolume(context, pool, shape, filledLater);
  if (image) await fill(context, pool, volume, image);
  else if (spec.clone && original) await copy(context, pool, volume, original, shape);
  if (filledLater && shape.bytes > leastBytes) await grow(context, pool, volume, shape.bytes);
}
