import { changeSnapshots, listSnapshots } from '../../../engine/index.ts';
import type { SnapshotAction } from '../../../sdk/index.ts';
import { confirm } from '../../confirm.ts';
import type { Handler } from '../../definitions/command.ts';
import { actionContext } from '../../engine-inputs.ts';
import { reportDiagnostics } from '../../render/diagnostics.ts';
import { showingProgress } from '../../render/progress.ts';
import { oneLine, renderTable, renderTime } from '../../render/values.ts';
import { exitStatusOf, showForReview } from '../../review.ts';

export function change(action: SnapshotAction): Handler {
  return async (invocation, name = '', ...words) => {
    const { options, err } = invocation;
    const applied = await changeSnapshots(actionContext(invocation), {
      ...{ action, name, addresses: words as string[], parallelism: options.parallelism },
      warn: (warnings) => reportDiagnostics(err, warnings),
      async confirm(changes) {
        await showForReview(invocation, { changes });
        await confirm(invocation, action === 'revert' ? 'Go back to this snapshot?' : 'Delete these snapshots?');
      },
      withProgress: (run) => showingProgress(invocation, 'command', run),
    });
    if (action === 'revert' && applied.result === 'succeeded')
      err.prose('"vmctl plan" shows what now differs from the manifest.');
    if (action === 'revert' && applied.result === 'failed')
      err.prose('Machines may be off. Run the command again, or "vmctl start".');
    return exitStatusOf(applied);
  };
}

export const list: Handler = async (invocation, ...words) => {
  const { options, out, err } = invocation;
  const { snapshots, errors } = await listSnapshots(actionContext(invocation), words as string[]);
  reportDiagnostics(err, errors);
  const rows = snapshots.map(({ address, name, createdAt }) => [
    address,
    oneLine(name),
    createdAt ? renderTime(createdAt) : '-',
  ]);
  if (options.json)
    out.json(
      snapshots.map(({ createdAt, ...one }) => ({
        ...one,
        created_at: createdAt ? new Date(createdAt).toISOString() : null,
      })),
    );
  else if (rows.length > 0) out.line(renderTable([['ADDRESS', 'SNAPSHOT', 'CREATED'], ...rows]));
  else if (errors.length === 0) err.prose('There are no snapshots.');
  return errors.length > 0 ? 1 : 0;
};
