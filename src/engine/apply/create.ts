import { randomUUID } from 'node:crypto';
import type { StoredObject } from '../../state/records.ts';
import { HostError, isDefinite } from '../../util/errors.ts';
import type { JsonObject } from '../../util/json.ts';
import type { LockRequest } from '../../util/named-locks.ts';
import type { Desired } from '../desired/desired.ts';
import { diff } from '../desired/diff.ts';
import { DEFAULT_LATE_MS } from '../desired/lifecycle.ts';
import type { Spec } from '../desired/resource-values.ts';
import { storedMetadata, storedSpec } from '../desired/stored-form.ts';
import { versionOf } from '../providers/catalog.ts';
import { sameHost } from '../providers/providers.ts';
import { withObservation } from '../records/reconcile-records.ts';
import type { RecordIndex } from '../records/record-index.ts';
import { reinstate, retire } from '../records/transitions.ts';
import type { StepRunner } from './step-runner.ts';

/** The record for a create. A retry of the same create reuses its token, because the first call may still complete. */
export function newRecord(desired: Desired, records: RecordIndex): StoredObject {
  const { address, owner, kind, connection } = desired;
  const spec = storedSpec(kind, desired.spec);
  const earlier = records
    .at(address)
    .find(
      (other) =>
        other.phase === 'abandoned' &&
        other.kind === kind.meta.name &&
        sameHost(other.connection, connection) &&
        !other.spent &&
        !other.copyOf &&
        diff(kind, spec, [other.spec], undefined).length === 0,
    );
  const token = earlier?.token ?? randomUUID();
  return {
    ...storedMetadata(desired, records),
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

/** Looks for what a create has made so far, and stages what it finds. Returns whether anything may be there. */
async function observeAndStage(runner: StepRunner): Promise<boolean> {
  const presence = await runner.observe();
  if (presence.state === 'present') runner.stage(withObservation(runner.record, presence.observation));
  return presence.state !== 'absent';
}

/**
 * The step that creates the object. `openCalls` counts the call from its intent until the host gives a definite answer.
 */
export async function make(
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
    return await runner.runStep({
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
    // The host may have refused because our own earlier call has completed meanwhile.
    if (createOutcomeUnknown && isDefinite(error)) await observeAndStage(runner);
    const { id } = runner.record;
    if (id === undefined) throw error;
    return id;
  }
}

/** Then do not look for the object: a kind without marks could mistake the one with that name for ours. */
export function nameWasTaken({ id, done }: StoredObject, error: unknown): boolean {
  return error instanceof HostError && error.outcome === 'taken' && id === undefined && done.length === 0;
}

/**
 * After a definite failure, taints what the create left. If it left nothing, drops the record and reinstates the object
 * that it was to replace.
 */
async function recordFailure(runner: StepRunner, error: unknown): Promise<void> {
  const { run } = runner;
  const { key, address } = runner.record;
  if (run.broken || !isDefinite(error) || !run.records.get(key) || run.records.get(key)?.phase === 'abandoned') return;
  const left = !nameWasTaken(runner.record, error) && (await observeAndStage(runner).catch(() => undefined));
  if (left === undefined) return;
  if (left) return runner.save({ taint: 'failed' });
  const { put, remove } = retire(runner.record, run.records, Date.now());
  const restored = reinstate(address, run.records).filter((record) => record.key !== key);
  await run.commit({ put: [...put, ...restored], remove });
}

/** Runs a create, or the rest of one. */
export async function create(runner: StepRunner, spec: Spec, resuming: boolean, ownerStays?: boolean): Promise<void> {
  if (resuming && !(await observeAndStage(runner)))
    runner.stage({ id: undefined, done: [], notes: {}, createFinished: undefined });
  const resumed = runner.record.id !== undefined;
  try {
    await runner.perform(
      'create',
      (signal) => ({
        spec: spec as JsonObject,
        resumed,
        ownerStays,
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
