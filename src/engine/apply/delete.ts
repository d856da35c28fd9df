import { isDefinite } from '../../util/errors.ts';
import type { Removal } from '../plan/removals.ts';
import { orphanedBy, retire } from '../records/record-index.ts';
import type { StepRunner } from './step-runner.ts';

export async function remove(runner: StepRunner, { action }: Removal): Promise<void> {
  const { run } = runner;
  const { key, deleting } = runner.record;
  if (action === 'forget') return run.commit({ put: orphanedBy(runner.record, run.records), remove: [key] });
  runner.stage({ deleting: true });
  try {
    await runner.perform(
      'delete',
      () => ({}),
      (context) => runner.kind.write.delete(context),
    );
  } catch (error) {
    // The host said no, so the object stands, and the manifest may yet want it back.
    if (!deleting && isDefinite(error) && !run.broken && run.records.get(key)?.deleting)
      await runner.save({ deleting: undefined });
    throw error;
  }
  await run.commit(retire(runner.record, run.records, Date.now()));
}
