/** `vmctl trash list` and `vmctl trash empty`. */
import { compareAddresses } from '../../../model/address.ts';
import { isManaged } from '../../../state/records.ts';
import { type ApplyResult, applyPlan } from '../../apply/apply.ts';
import { withNeeds } from '../../plan/trash/expiry.ts';
import { planEmptying } from '../../plan/trash/plan-emptying.ts';
import { RecordIndex } from '../../records/record-index.ts';
import { type ApplyRequest, reviewAndApply } from '../apply.ts';
import { type ActionContext, openProject, withLockedSession } from '../context.ts';
import { WatchedState } from './watched-state.ts';

export interface TrashItem {
  readonly address: string;
  readonly kind: string;
  readonly id: string;
  readonly provider: string;
  /** The room that it took when it was kept, if its host says. */
  readonly bytes?: number;
  /** In milliseconds since the epoch. */
  readonly since: number;
  /** The later of its own expiry and that of whatever needs it. */
  readonly until: number;
  /** It is on its way into the trash, out of it, or being deleted. */
  readonly unfinished: boolean;
}

/** Needs no manifest and no host. */
export async function listTrash(context: ActionContext): Promise<TrashItem[]> {
  const records = new RecordIndex((await context.withStore((store) => store.read())).objects);
  const expiries = new Map<string, number>();
  for (const record of records.kept().sort((a, b) => a.kept.until - b.kept.until))
    for (const key of withNeeds([record], records)) expiries.set(key, record.kept.until);
  return records
    .kept()
    .map(({ key, address, kind, id = '', connection: { provider }, kept, deleting }) => ({
      ...{ address, kind, id, provider, bytes: kept.bytes, since: kept.since },
      until: expiries.get(key) ?? kept.until,
      unfinished: kept.unfinished === true || deleting === true,
    }))
    .sort((a, b) => compareAddresses(a.address, b.address) || a.since - b.since);
}

export async function emptyTrash(
  context: ActionContext,
  scopes: readonly string[],
  request: ApplyRequest,
): Promise<ApplyResult> {
  const command = ['trash empty', ...scopes].join(' ');
  return withLockedSession(context, await openProject(context), command, async (session, locked) => {
    const plan = await planEmptying(session, scopes);
    const state = new WatchedState(locked, session.snapshot);
    return reviewAndApply(session, plan, state, request, async (options) => {
      const applied = await applyPlan(session, plan, state, options);
      // Once all is gone, so are the stored inputs, which may hold secrets.
      const isAllGone = !state.records.all().some((record) => isManaged(record) || record.kept);
      if (isAllGone && session.snapshot.undoLog !== undefined)
        await state.commit({ undoLog: null, result: applied.result });
      return { ...applied, outputs: {} };
    });
  });
}
