import { UserError } from '../../../../util/errors.ts';
import type { PoolHandle } from '../../api/rpc/procedures.ts';
import { isActive, poolLock, startPool } from '../pool/operations.ts';
import { deleteFile } from './bytes.ts';
import { contentsOf } from './chain/contents.ts';
import type { VolumeStepContext } from './contexts.ts';
import { refuseIfUsed } from './guard.ts';
import { doubtAbout } from './incarnation.ts';
import { dropScratch } from './move/flatten.ts';
import { releaseUsers } from './move/followers.ts';
import { endMirror } from './move/mirror.ts';
import { findOwnFile, findPool, hasTraces } from './observe.ts';
import { dropSpare } from './trash/move.ts';
import { removeSidecar } from './trash/sidecar.ts';
import { removeFlag } from './unfinished.ts';

/** Returns its pool, which is started if it is not active. */
export async function reachPool(context: VolumeStepContext): Promise<PoolHandle | undefined> {
  const pool = await findPool(context, context.object);
  if (pool && !(await isActive(context, pool)))
    await context.step('start pool', () => startPool(context, pool), poolLock(pool, 'exclusive'));
  return pool;
}

export async function remove(context: VolumeStepContext): Promise<void> {
  const pool = await reachPool(context);
  if (pool) await dropSpare(context, pool);
  await endMirror(context);
  await releaseUsers(context);
  if (pool) await dropScratch(context, pool);
  const { object } = context;
  const own = await findOwnFile(context, object);
  const { files } = await contentsOf(context, object, own);
  if (!pool && files.length === 0)
    return context.notice(`The pool of ${object.mark.address} is not defined, so its file was not removed.`);
  if (pool && files.length === 0 && !(await hasTraces(context, object))) return;
  const work = async () => {
    const doubt = own && pool && (await doubtAbout(context, object, pool, own));
    if (doubt) throw new UserError(doubt.message, doubt.remedy);
    await refuseIfUsed(context, files, 'deleted');
    for (const { handle } of files) await deleteFile(context, handle);
    // A create that got no answer may still make a device, which would then have no flag.
    if (object.createOutcomeUnknown) await context.note({ flagged: false });
    // Last, since a half-filled volume without its flag would pass for a finished one.
    if (pool) await removeFlag(context, pool);
  };
  await context.step('delete', work, pool && poolLock(pool, 'shared'));
  if (pool) await removeSidecar(context, pool);
}
