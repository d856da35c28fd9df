/**
 * libvirt cannot rename a volume, so a kept one whose name is wanted moves to its trash name, and back at a restore.
 * The `vacated` note says which file has the data. It changes only while both files are whole.
 */

import { HostError, isDefinite, UserError } from '../../../../../util/errors.ts';
import { roughSize } from '../../../../../util/units.ts';
import type { PoolHandle } from '../../../api/rpc/procedures.ts';
import { isLogical, poolLock, probe } from '../../pool/operations.ts';
import { deleteFile } from '../bytes.ts';
import type { VolumeStepContext } from '../contexts.ts';
import { findVolume, type VolumeFacts } from '../find.ts';
import { refuseIfUsed } from '../guard.ts';
import { doubtAbout } from '../incarnation.ts';
import { findOwnFile } from '../observe.ts';
import { copyExactly, deleteNamed, fingerprintOf } from './copy.ts';
import { obstacleToMove, repoint } from './followers.ts';
import { scratchName } from './names.ts';
import { writeSidecar } from './sidecar.ts';
import { findSpare, otherName, UNVERIFIED } from './spare.ts';

async function refuseIfStuck(context: VolumeStepContext, file: VolumeFacts): Promise<void> {
  const obstacle = await obstacleToMove(context, context.object, file);
  if (obstacle) throw new UserError(obstacle.message, obstacle.remedy);
}

/** Leaves one file: it finishes a move whose copy was verified, and takes back any other. */
export async function dropSpare(context: VolumeStepContext, pool: PoolHandle): Promise<void> {
  const { object } = context;
  if (object.notes.spare === undefined) return;
  const [spare, own] = await Promise.all([findSpare(context, object, pool), findOwnFile(context, object)]);
  if (spare && own && object.notes.spare !== UNVERIFIED) {
    await probe(context, pool);
    await writeSidecar(context, pool, 'libvirt.volume');
    await refuseIfStuck(context, spare);
    await repoint(context, spare, own.path);
  }
  const work = async () => {
    await deleteNamed(context, pool, scratchName(object));
    if (spare) await refuseIfUsed(context, [spare], 'deleted');
    await deleteFile(context, spare?.handle);
  };
  await context.step('delete spare', work, poolLock(pool, 'shared'));
  await context.note({ spare: undefined });
}

/** Leaves its data under its trash name if `vacated`, and otherwise under its own. */
export async function move(context: VolumeStepContext, pool: PoolHandle, vacated: boolean): Promise<void> {
  await dropSpare(context, pool);
  const { object } = context;
  if (!!object.notes.vacated === vacated) return;
  // libvirt learns only at a refresh that a logical volume has been extended.
  if (await isLogical(context, pool)) await probe(context, pool);
  const source = await findOwnFile(context, object);
  // Its data is in other files, as after a block copy.
  if (!source) return context.note({ vacated: vacated || undefined });
  const doubt = await doubtAbout(context, object, pool, source);
  if (doubt) throw new UserError(doubt.message, doubt.remedy);
  await refuseIfStuck(context, source);
  const name = otherName(object);
  if (await findVolume(context, pool, name))
    throw new UserError(`the pool "${pool.name}" has another volume "${name}"`, 'Move or delete it, and apply again.');

  await context.note({ spare: UNVERIFIED });
  context.progress(`copying ${roughSize(source.allocatedBytes)} to ${name}`);
  const copy = () => copyExactly(context, pool, source, { name, scratch: scratchName(object) });
  await context.step('copy', copy, poolLock(pool, 'shared')).catch(async (error: unknown) => {
    const isTaken = error instanceof HostError && error.outcome === 'taken';
    // The fingerprint of no file, so that the one that took the name is left alone.
    if (isTaken) await context.note({ spare: '' });
    if (isDefinite(error)) await dropSpare(context, pool);
    throw error;
  });
  await context.note({ vacated: vacated || undefined, spare: fingerprintOf(source), keptAs: undefined });
  await dropSpare(context, pool);
}
