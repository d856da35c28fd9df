import { UserError } from '../../../../util/errors.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { pools, volumes } from '../../api/rpc/procedures.ts';
import { poolLock, startPool, whenNotBusy } from '../pool/operations.ts';
import { findByNameOrUuid } from '../shared/lookup.ts';
import { contentsOf } from './contents.ts';
import type { VolumeStepContext } from './contexts.ts';
import { refuseIfUsed } from './guard.ts';
import { doubtAbout } from './incarnation.ts';
import { locate, poolNameFor } from './observe.ts';
import { findFlag, removeFlag } from './unfinished.ts';

export async function remove(context: VolumeStepContext): Promise<void> {
  const { object, client } = context;
  const pool = await findByNameOrUuid(context, pools, poolNameFor(object) ?? '');
  if (!pool) return context.notice(`The pool of ${object.mark.address} is not defined, so its file was not removed.`);
  let found = await locate(context, object);
  if (found && 'hidden' in found) {
    await context.step('start pool', () => startPool(context, pool), poolLock(pool, 'exclusive'));
    found = await locate(context, object);
  }
  const own = found && 'facts' in found ? found.facts : undefined;
  const { files } = await contentsOf(context, object, own);
  if (files.length === 0 && !(await findFlag(context, object, pool))) return;
  const work = async () => {
    const doubt = own && (await doubtAbout(context, object, pool, own));
    if (doubt) throw new UserError(doubt.message, doubt.remedy);
    await refuseIfUsed(context, files, 'deleted');
    for (const { handle: volume } of files)
      await unlessMissing(whenNotBusy(context, () => client.call(volumes.delete, { volume, flags: 0 })));
    // Last, since a half-filled volume without its flag would pass for a finished one.
    await removeFlag(context, pool);
  };
  await context.step('delete', work, poolLock(pool, 'shared'));
}
