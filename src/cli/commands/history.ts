import type { Handler } from '../definitions/command.ts';
import { renderRun } from '../render/history.ts';
import { withStore } from '../state-access.ts';

const DEFAULT_RUNS = 10;

export const history: Handler = (invocation) =>
  withStore(invocation, async (store) => {
    const { options, out, err } = invocation;
    // Read the lock's holder first. Otherwise a run that ends between the two reads would be shown as killed.
    const holder = await store.holder();
    const runs = await store.history(options.limit ?? DEFAULT_RUNS);
    if (options.json) out.json(runs);
    else if (runs.length === 0) err.prose(`The state ${store.label} has no runs yet.`);
    else out.prose(runs.map((run) => renderRun(run, holder, out)).join('\n\n'));
    return 0;
  });
