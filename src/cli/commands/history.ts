import { isWithin, normaliseAddress } from '../../model/address.ts';
import { RUNS_KEPT } from '../../state/backend.ts';
import type { HistoryRun } from '../../state/history.ts';
import type { Handler } from '../definitions/command.ts';
import { renderRun } from '../render/history.ts';
import { withStore } from '../state-access.ts';

const DEFAULT_RUNS = 10;

/** What the runs did within an address. It follows an object back to the addresses that it had before. */
function storyOf(runs: readonly HistoryRun[], address: string): HistoryRun[] {
  const scopes = new Set([address]);
  const isOfIt = (entry: { address: string }) => [...scopes].some((scope) => isWithin(entry.address, scope));
  return runs.flatMap((run) => {
    const [changes, steps] = [run.changes.filter(isOfIt), run.steps.filter(isOfIt)];
    for (const { address: to, moved_from } of changes) {
      if (moved_from === undefined) continue;
      scopes.delete(to);
      scopes.add(moved_from);
    }
    return changes.length + steps.length > 0 ? { ...run, changes, steps } : [];
  });
}

export const history: Handler = (invocation, typed) =>
  withStore(invocation, async (store) => {
    const { options, out, err } = invocation;
    const { limit = typed === undefined ? DEFAULT_RUNS : RUNS_KEPT } = options;
    // Read the lock's holder first. Otherwise a run that ends between the two reads would be shown as killed.
    const holder = await store.holder();
    const runs =
      typed === undefined
        ? await store.history(limit)
        : storyOf(await store.history(RUNS_KEPT), normaliseAddress(typed)).slice(0, limit);
    if (options.json) out.json(runs);
    else if (runs.length > 0) out.prose(runs.map((run) => renderRun(run, holder, out)).join('\n\n'));
    else
      err.prose(
        typed === undefined
          ? `The state ${store.label} has no runs yet.`
          : `None of the last ${RUNS_KEPT} runs has touched ${typed}.`,
      );
    return 0;
  });
