import type { Commit } from '../../state/store.ts';
import { isDefinite } from '../../util/errors.ts';
import type { Removal } from '../plan/removals.ts';
import { orphanedBy, retire } from '../records/transitions.ts';
import type { StepRunner } from './step-runner.ts';

/** Deletes the object and drops its record. For `forget`, only drops the record. */
export async function remove(runner: StepRunner, { action, spares = [] }: Removal): Promise<void> {
  const { run } = runner;
  const { key, deleting } = runner.record;
  const commit = ({ put = [], remove }: Commit) =>
    run.commit({ put: put.filter((record) => !spares.includes(record.key)), remove });
  if (action === 'forget') return commit({ put: orphanedBy(runner.record, run.records), remove: [key] });
  runner.stage({ deleting: true });
  try {
    await runner.perform(
      'delete',
      () => ({}),
      (context) => runner.kind.write.delete(context),
    );
  } catch (error) {
    // The host refused the first step, so the delete has not begun.
    if (!deleting && !runner.hasFinishedStep && isDefinite(error) && !run.broken && run.records.get(key)?.deleting)
      await runner.save({ deleting: undefined });
    throw error;
  }
  await commit(retire(runner.record, run.records, Date.now()));
}
