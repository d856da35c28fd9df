import { unlessMissing } from '../../api/rpc/errors.ts';
import { pools, volumes } from '../../api/rpc/procedures.ts';
import { poolLock, startPool, whenNotBusy } from '../pool/operations.ts';
import { findByNameOrUuid } from '../shared/lookup.ts';
import type { VolumeStepContext } from './contexts.ts';
import { refuseIfUsed } from './guard.ts';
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
  const facts = found && 'facts' in found ? found.facts : undefined;
  if (!facts && !(await findFlag(context, object, pool))) return;
  const work = async () => {
    await refuseIfUsed(context, facts, 'deleted');
    const volume = facts?.handle;
    if (volume) await unlessMissing(whenNotBusy(context, () => client.call(volumes.delete, { volume, flags: 0 })));
    // Last, since a half-filled volume without its flag would pass for a finished one.
    await removeFlag(context, pool);
  };
  await context.step('delete', work, poolLock(pool, 'shared'));
}
