/** Makes the copy of a volume that moves. It is exact where it can be, so that internal snapshots survive. */

import { UserError } from '../../../../../util/errors.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { type PoolHandle, type VolumeHandle, volumes } from '../../../api/rpc/procedures.ts';
import { isLogical, poolLock, probe, refreshPool } from '../../pool/operations.ts';
import { domainsWriting, forgetScans, sourceNamesOf } from '../../shared/usage.ts';
import { deleteFile } from '../bytes.ts';
import type { VolumeCopyContext } from '../contexts.ts';
import { stamp } from '../create.ts';
import { definition, holdsRawOnly, type Shape } from '../definition.ts';
import { readVolume, trueCapacity, type VolumeFacts } from '../find.ts';
import { usersOf } from '../guard.ts';
import { writeBackingPath } from '../header.ts';
import { nameFor } from '../observe.ts';
import { copyExactly, fingerprintOf } from '../trash/copy.ts';
import { findEqualBase } from './base.ts';
import { verifyCopy } from './compare.ts';
import { dropScratch, flatten, scratchFile, showingGrowth } from './flatten.ts';
import { finishFollowing } from './followers.ts';
import { historyOf } from './losses.ts';
import { mirror, pivot, type RunningDisk, runningDisks } from './mirror.ts';
import { type Chain, chainOfVolume, formatOfCopy, targetPool } from './source.ts';
import { lengthOf, streamFile } from './stream.ts';
import { disksToMirror, obstacleIn } from './users.ts';

/** The disk of a guest that runs on during the move, and so has to be copied by QEMU. */
async function findRunningDisk(context: VolumeCopyContext, file: VolumeFacts): Promise<RunningDisk | undefined> {
  const { source, sameHost, live, isCarried } = context;
  forgetScans(source);
  if (sameHost) {
    const users = await usersOf(source, [file]);
    const obstacle = await obstacleIn(source, file, users, true);
    if (obstacle) throw new UserError(obstacle.message, obstacle.remedy);
    return disksToMirror(users.machines, file)[0];
  }
  const [disk] = runningDisks(await domainsWriting(source, file), sourceNamesOf(file));
  if (!disk || (live && isCarried)) return disk;
  throw new UserError(`the domain "${disk.domain.name}" is running, and writes to ${file.path}`, 'Shut it down first.');
}

/** A volume has no mark, so once the copy has a record, another with its name could be taken for it and deleted. */
async function refuseIfNameIsTaken(context: VolumeCopyContext, pool: PoolHandle): Promise<void> {
  const { name } = context.spec;
  if (name === undefined) return;
  await refreshPool(context, pool);
  if (await unlessMissing(context.client.call(volumes.byName, { pool, name })))
    throw new UserError(
      `the pool "${pool.name}" already has a volume "${name}"`,
      'It is left untouched. Choose another name, or a pool that does not share its storage with the present one.',
    );
}

/** An empty file, so that the state has the id before any data is copied. A device has its full size at once. */
async function reserve(context: VolumeCopyContext, pool: PoolHandle, shape: Shape): Promise<VolumeHandle> {
  const name = nameFor(context.object);
  const xml = definition(name, shape.block ? shape : { bytes: 0, format: 'raw' });
  const make = async () => {
    const made = await context.client.call(volumes.create, { pool, xml, flags: 0 });
    return (await readVolume(context, made))?.path ?? made.key;
  };
  return { pool: pool.name, name, key: await context.make('create', make, poolLock(pool, 'shared')) };
}

function makeBlank(context: VolumeCopyContext, pool: PoolHandle, volume: VolumeHandle, shape: Shape): Promise<void> {
  const work = async () => {
    if (shape.block) return;
    await deleteFile(context, volume);
    await context.client.call(volumes.create, { pool, xml: definition(volume.name, shape), flags: 0 });
  };
  return context.step('copy', work, poolLock(pool, 'shared'));
}

async function copyFile(
  context: VolumeCopyContext,
  pool: PoolHandle,
  volume: VolumeHandle,
  file: VolumeFacts,
  shape: Shape,
) {
  const onHost = context.sameHost && file.block === shape.block;
  if (onHost) await context.note({ scratch: 1 });
  const copyOnHost = async () => {
    await deleteFile(context, volume);
    const names = { name: volume.name, scratch: scratchFile(context.object, 0) };
    await showingGrowth(context, volume, file.allocatedBytes, copyExactly(context, pool, file, names));
  };
  const work = async () => {
    await (onHost ? copyOnHost() : streamFile(context.source, file, context, volume));
    await verifyCopy(context.source, file, context, volume);
    if (shape.base) await writeBackingPath(context, volume, shape.base.path);
  };
  await context.step('copy', work, poolLock(pool, 'shared'));
}

async function refuseLoss({ source }: VolumeCopyContext, chain: Chain, isRunning: boolean): Promise<void> {
  const history = await historyOf(source, source.object, chain);
  const why = isRunning ? 'its domain is running' : 'the target has no base with the same content';
  const remedy = isRunning ? 'Shut the domain down first' : 'Put an exact copy of the base there';
  if (history)
    throw new UserError(`${chain[0].file.path} would lose its ${history}, since ${why}`, `${remedy}, or delete those.`);
}

export async function copy(context: VolumeCopyContext): Promise<void> {
  const { source, spec, sameHost } = context;
  await finishFollowing(source);
  const disk = await findRunningDisk(context, (await chainOfVolume(source, source.object))[0].file);
  const chain = await chainOfVolume(source, source.object);
  const [top, below] = chain;
  const format = formatOfCopy(source.object, chain);
  const pool = await targetPool(context, spec, chain);
  await refuseIfNameIsTaken(context, pool);
  // A migration sends all that the guest sees, so a base would save nothing.
  const base = format === 'qcow2' && (sameHost || !disk) ? await findEqualBase(context, chain) : undefined;
  const isExact = !disk && top.format === format && (!below || !!base);
  if (!isExact) await refuseLoss(context, chain, !!disk);
  const block = await isLogical(context, pool);
  if (block && format !== 'raw') throw holdsRawOnly(pool);
  const bytes = top.format === 'raw' ? lengthOf(top.file) : trueCapacity(top.file, top.format);
  const shape = { bytes, format, block, base: base && { path: base.file.path, format: base.format } };

  await context.note({
    pool: spec.pool ? undefined : pool.name,
    poolUuid: spec.name === undefined ? undefined : pool.uuid,
    ...(block && { createdBytes: source.object.notes.createdBytes ?? bytes }),
    ...(top.file.block && !block && { rounded: true }),
  });
  const volume = await reserve(context, pool, shape);
  if (disk) await makeBlank(context, pool, volume, shape);
  else if (isExact) await copyFile(context, pool, volume, top.file, shape);
  else await flatten(context, pool, volume, chain, shape);
  await dropScratch(context, pool);
  if (source.object.notes.stamp !== undefined) await stamp(context, pool, volume);
  // libvirt takes the file for what it was when it was made.
  if (isExact && top.file.format !== 'raw') await probe(context, pool);
  if (context.isCarried)
    await source.note({ copied: { path: top.file.path, fingerprint: disk ? undefined : fingerprintOf(top.file) } });
  if (!sameHost) return;

  const file = await readVolume(context, volume);
  if (!file) throw new UserError(`the copy ${volume.key} is gone`, 'Apply again.');
  if (disk) await mirror(context, disk, { file, format }, !!base);
  await context.note({ replaces: top.file.path });
  await context.expectTakeover();
  if (disk) await pivot(context, disk, file);
  await finishFollowing(context, disk ? undefined : top.file);
}
