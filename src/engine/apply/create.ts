import { randomUUID } from 'node:crypto';
import type { Observation } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { HostError, isDefinite } from '../../util/errors.ts';
import type { JsonObject } from '../../util/json.ts';
import type { LockRequest } from '../../util/named-locks.ts';
import { sleep } from '../../util/wait.ts';
import type { Desired } from '../desired/desired.ts';
import { diff } from '../desired/diff.ts';
import { DEFAULT_LATE_MS } from '../desired/lifecycle.ts';
import type { Spec } from '../desired/resource-values.ts';
import { bookkeeping, storable } from '../desired/stored-form.ts';
import { versionOf } from '../providers/catalog.ts';
import { sameHost } from '../providers/providers.ts';
import { withObservation } from '../records/reconcile-records.ts';
import type { RecordIndex } from '../records/record-index.ts';
import { reinstate, retire } from '../records/record-index.ts';
import { observationOf } from '../records/refresh.ts';
import type { StepRunner } from './step-runner.ts';

/** Some hosts list a new object a moment after they have confirmed it. */
const GRACE_MS = [50, 250, 1000, 3000];

/** The record for a create. A retry of the same create reuses its token, since the first call may yet land. */
export function newRecord(desired: Desired, records: RecordIndex): StoredObject {
  const { address, owner, kind, connection } = desired;
  const spec = storable(kind, desired.spec);
  const earlier = records
    .at(address)
    .find(
      (other) =>
        other.phase === 'abandoned' &&
        other.kind === kind.meta.name &&
        sameHost(other.connection, connection) &&
        !other.spent &&
        diff(kind, spec, [other.spec], undefined).length === 0,
    );
  const token = earlier?.token ?? randomUUID();
  return {
    ...bookkeeping(desired, records),
    key: token,
    token,
    address,
    markedAddress: address,
    owner,
    kind: kind.meta.name,
    version: versionOf(kind),
    phase: 'creating',
    done: [],
    openCalls: earlier?.openCalls ?? 0,
    lateUntil: earlier?.lateUntil,
    notes: {},
    spec,
    seen: {},
    attributes: {},
  };
}

export async function observeAfterChange(runner: StepRunner): Promise<Observation> {
  for (const pauseMs of [...GRACE_MS, undefined]) {
    const seen = observationOf(await runner.observe());
    if (seen) return seen;
    if (pauseMs) await sleep(pauseMs, runner.run.signal);
  }
  throw new HostError('the host accepted the change, but does not show the object', 'unknown', 'Apply again.');
}

/** Looks for what a create has left so far, and notes it. Gives whether anything may be there. */
async function lookForIt(runner: StepRunner): Promise<boolean> {
  const presence = await runner.observe();
  if (presence.state === 'present') runner.stage(withObservation(runner.record, presence.observation));
  return presence.state !== 'absent';
}

async function make(
  runner: StepRunner,
  signal: AbortSignal,
  name: string,
  work: () => Promise<string>,
  locks?: readonly LockRequest[],
) {
  if (runner.record.id !== undefined) return runner.record.id;
  const createOutcomeUnknown = runner.record.openCalls > 0;
  const answered = () => ({ openCalls: runner.record.openCalls - 1 });
  try {
    return await runner.bracket({
      operation: 'create',
      name,
      locks,
      signal,
      work,
      before: () => ({
        openCalls: runner.record.openCalls + 1,
        lateUntil: Date.now() + (runner.kind.meta.lateMs ?? DEFAULT_LATE_MS),
      }),
      after: (id) => ({ id, ...answered(), done: [...runner.record.done, name] }),
      refused: answered,
    });
  } catch (error) {
    if (runner.run.broken) throw error;
    // The refusal may be our own earlier call, which has landed since.
    if (createOutcomeUnknown && isDefinite(error)) await lookForIt(runner);
    const { id } = runner.record;
    if (id === undefined) throw error;
    return id;
  }
}

/** After a definite failure: taint what is left, or drop the record if nothing is. */
async function recordFailure(runner: StepRunner, error: unknown): Promise<void> {
  const { run } = runner;
  const { key, address, id, done } = runner.record;
  if (run.broken || !isDefinite(error) || !run.records.get(key) || run.records.get(key)?.phase === 'abandoned') return;
  // A namesake must not be taken for ours, which a kind without marks could do.
  const namesake = error instanceof HostError && error.outcome === 'taken' && id === undefined && done.length === 0;
  const left = !namesake && (await lookForIt(runner).catch(() => undefined));
  if (left === undefined) return;
  if (left) return runner.save({ taint: 'failed' });
  const { put, remove } = retire(runner.record, run.records, Date.now());
  const restored = reinstate(address, run.records).filter((object) => object.key !== key);
  await run.commit({ put: [...put, ...restored], remove });
}

/** Runs a create, or the rest of one. */
export async function create(runner: StepRunner, spec: Spec, resuming: boolean): Promise<void> {
  if (resuming && !(await lookForIt(runner))) runner.stage({ id: undefined, done: [], notes: {} });
  const resumed = runner.record.id !== undefined;
  try {
    await runner.perform(
      'create',
      (signal) => ({
        spec: spec as JsonObject,
        resumed,
        make: (name: string, work: () => Promise<string>, locks?: readonly LockRequest[]) =>
          make(runner, signal, name, work, locks),
      }),
      (context) => runner.kind.write.create(context),
    );
    if (runner.record.id === undefined)
      throw new Error(`${runner.kind.meta.name} broke the driver contract: create never called make`);
  } catch (error) {
    await recordFailure(runner, error);
    throw error;
  }
}
