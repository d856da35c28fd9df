import type { Observation } from '../../sdk/kind.ts';
import { HostError, isDefinite } from '../../util/errors.ts';
import type { JsonObject } from '../../util/json.ts';
import type { LockRequest } from '../../util/named-locks.ts';
import { sleep } from '../../util/wait.ts';
import { DEFAULT_LATE_MS } from '../desired/lifecycle.ts';
import type { Spec } from '../desired/resource-values.ts';
import { withObservation } from '../records/reconcile-records.ts';
import { reinstate, retire } from '../records/record-index.ts';
import { observationOf } from '../records/refresh.ts';
import type { Worker } from './step-runner.ts';

/** Some hosts list a new object a moment after they have confirmed it. */
const GRACE_MS = [50, 250, 1000, 3000];

export async function observeAfterChange(worker: Worker): Promise<Observation> {
  for (const pauseMs of [...GRACE_MS, undefined]) {
    const seen = observationOf(await worker.observe());
    if (seen) return seen;
    if (pauseMs) await sleep(pauseMs, worker.run.signal);
  }
  throw new HostError('the host accepted the change, but does not show the object', 'unknown', 'Apply again.');
}

/** Looks for what a create has left so far, and notes it. Gives whether anything may be there. */
async function lookForIt(worker: Worker): Promise<boolean> {
  const sighting = await worker.observe();
  if (sighting.state === 'present') worker.stage(withObservation(worker.record, sighting.observation));
  return sighting.state !== 'absent';
}

async function make(
  worker: Worker,
  signal: AbortSignal,
  name: string,
  work: () => Promise<string>,
  locks?: readonly LockRequest[],
) {
  if (worker.record.id !== undefined) return worker.record.id;
  const doubtful = worker.record.openCalls > 0;
  const answered = () => ({ openCalls: worker.record.openCalls - 1 });
  try {
    return await worker.bracket({
      operation: 'create',
      name,
      locks,
      signal,
      work,
      before: () => ({
        openCalls: worker.record.openCalls + 1,
        lateUntil: Date.now() + (worker.kind.lateMs ?? DEFAULT_LATE_MS),
      }),
      after: (id) => ({ id, ...answered(), done: [...worker.record.done, name] }),
      refused: answered,
    });
  } catch (error) {
    if (worker.run.broken) throw error;
    // The refusal may be our own earlier call, which has landed since.
    if (doubtful && isDefinite(error)) await lookForIt(worker);
    const { id } = worker.record;
    if (id === undefined) throw error;
    return id;
  }
}

/** After a definite failure: taint what is left, or drop the record if nothing is. */
async function recordFailure(worker: Worker, error: unknown): Promise<void> {
  const { run } = worker;
  const { key, address, id, done } = worker.record;
  if (run.broken || !isDefinite(error) || !run.ledger.get(key) || run.ledger.get(key)?.phase === 'abandoned') return;
  // A namesake must not be taken for ours, which a kind without marks could do.
  const namesake = error instanceof HostError && error.outcome === 'taken' && id === undefined && done.length === 0;
  const left = !namesake && (await lookForIt(worker).catch(() => undefined));
  if (left === undefined) return;
  if (left) return worker.save({ taint: 'failed' });
  const { put, remove } = retire(worker.record, run.ledger, Date.now());
  const restored = reinstate(address, run.ledger).filter((object) => object.key !== key);
  await run.commit({ put: [...put, ...restored], remove });
}

/** Runs a create, or the rest of one. */
export async function create(worker: Worker, spec: Spec, resuming: boolean): Promise<void> {
  if (resuming && !(await lookForIt(worker))) worker.stage({ id: undefined, done: [], notes: {} });
  const resumed = worker.record.id !== undefined;
  try {
    await worker.perform(
      'create',
      (signal) => ({
        spec: spec as JsonObject,
        resumed,
        make: (name: string, work: () => Promise<string>, locks?: readonly LockRequest[]) =>
          make(worker, signal, name, work, locks),
      }),
      (context) => worker.kind.create(context),
    );
    if (worker.record.id === undefined)
      throw new Error(`${worker.kind.name} broke the driver contract: create never called make`);
  } catch (error) {
    await recordFailure(worker, error);
    throw error;
  }
}
