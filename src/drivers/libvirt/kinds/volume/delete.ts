import { UserError } from '../../../../util/errors.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { volumes } from '../../api/rpc/procedures.ts';
import { poolLock, startPool, whenNotBusy } from '../pool/operations.ts';
import { contentsOf } from './chain/contents.ts';
import type { VolumeStepContext } from './contexts.ts';
import { refuseIfUsed } from './guard.ts';
import { doubtAbout } from './incarnation.ts';
import { findPool, locate } from './observe.ts';
import { findFlag, removeFlag } from './unfinished.ts';

export async function remove(context: VolumeStepContext): Promise<void> {
  const { object, client } = context;
  const pool = await findPool(context, object);
  let found = await locate(context, object);
  if (pool && found && 'hidden' in found) {
    await context.step('start pool', () => startPool(context, pool), poolLock(pool, 'exclusive'));
    found = await locate(context, object);
  }
  const own = found && 'facts' in found ? found.facts : undefined;
  const { files } = await contentsOf(context, object, own);
  if (!pool && files.length === 0)
    return context.notice(`The pool of ${object.mark.address} is not defined, so its file was not removed.`);
  if (pool && files.length === 0 && !(await findFlag(context, object, pool))) return;
  const work = async () => {
    const doubt = own && pool && (await doubtAbout(context, object, pool, own));
    if (doubt) throw new UserError(doubt.message, doubt.remedy);
    await refuseIfUsed(context, files, 'deleted');
    for (const { handle: volume } of files)
      await unlessMissing(whenNotBusy(context, () => client.call(volumes.delete, { volume, flags: 0 })));
    // A create that got no answer may still make a device, which would then have no flag.
    if (object.createOutcomeUnknown) await context.note({ flagged: false });
    // Last, since a half-filled volume without its flag would pass for a finished one.
    if (pool) await removeFlag(context, pool);
  };
  await context.step('delete', work, pool && poolLock(pool, 'shared'));
}
