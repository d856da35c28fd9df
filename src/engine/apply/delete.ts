import { isDefinite } from '../../util/errors.ts';
import type { Removal } from '../plan/removals.ts';
import { orphanedBy, retire } from '../records/record-index.ts';
import type { Worker } from './step-runner.ts';

export async function remove(worker: Worker, { action }: Removal): Promise<void> {
  const { run } = worker;
  const { key, deleting } = worker.record;
  if (action === 'forget') return run.commit({ put: orphanedBy(worker.record, run.ledger), remove: [key] });
  worker.stage({ deleting: true });
  try {
    await worker.perform(
      'delete',
      () => ({}),
      (context) => worker.kind.delete(context),
    );
  } catch (error) {
    // The host said no, so the object stands, and the manifest may yet want it back.
    if (!deleting && isDefinite(error) && !run.broken && run.ledger.get(key)?.deleting)
      await worker.save({ deleting: undefined });
    throw error;
  }
  await run.commit(retire(worker.record, run.ledger, Date.now()));
}
