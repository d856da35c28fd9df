import type { Observation } from '../../sdk/index.ts';
import { isCurrent } from '../../state/records.ts';
import { equal, type JsonObject } from '../../util/json.ts';
import { compare } from '../desired/compare.ts';
import type { Desired } from '../desired/desired.ts';
import { storedMetadata, storedSpec } from '../desired/stored-form.ts';
import type { Decision } from '../plan/decide.ts';
import { awaitsOwner } from '../plan/removals.ts';
import { withObservation } from '../records/reconcile-records.ts';
import { create } from './create.ts';
import { rewriteMark } from './mark.ts';
import type { StepRunner } from './step-runner.ts';
import { pendingUpdate, update } from './update.ts';

/** Updates the record of an object that needs no change, since its edges and lifecycle flags may still differ. */
export async function keep(runner: StepRunner, desired: Desired, { seen }: Decision): Promise<void> {
  const { record, kind, run } = runner;
  const spec = storedSpec(
    kind,
    desired.lifecycle.ignore_changes.length > 0 || seen ? compare(desired, record, seen).spec : desired.spec,
  );
  const patch = { ...storedMetadata(desired, run.records), spec };
  if (!equal({ ...record, ...patch }, record)) await runner.save(patch);
}

/**
 * Flags a new owned part `awaits_owner` until its owner has been created. The flag is cleared before the owner is
 * recorded as created, so that a crash in between leaves `protect` and `retain` in force.
 */
async function updateAwaitsOwner(runner: StepRunner): Promise<void> {
  const { run, record } = runner;
  if (record.owner && !record.everReady && !run.records.current(record.owner)?.everReady)
    runner.stage({ notes: { ...record.notes, awaits_owner: true } });
  const parts = run.records.partsOf(record.address).filter((part) => isCurrent(part) && awaitsOwner(part));
  if (parts.length > 0)
    await run.commit({ put: parts.map((part) => ({ ...part, notes: { ...part.notes, awaits_owner: undefined } })) });
}

/** Creates, resumes or updates the object, and records the result. Returns whether `becomeReady` must follow. */
export async function put(runner: StepRunner, desired: Desired, { action, impact }: Decision): Promise<boolean> {
  const { kind, run } = runner;
  let result: { spec: JsonObject; seen: Observation };
  if (action === 'create' || action === 'replace') {
    await create(runner, desired.spec, false);
    result = { spec: runner.record.spec, seen: await runner.observeAfterChange() };
  } else {
    if (runner.record.phase === 'creating') {
      const { spec, changes } = compare(desired, runner.record, undefined);
      runner.stage(pendingUpdate(runner, desired, storedSpec(kind, spec), changes));
      await create(runner, spec, true);
    }
    result = await update(runner, desired, impact);
  }
  await updateAwaitsOwner(runner);
  const waits = kind.readiness?.ready !== undefined && (kind.readiness?.waits?.(result.spec) ?? true);
  await runner.save({
    ...withObservation(runner.record, result.seen),
    ...storedMetadata(desired, run.records),
    spec: result.spec,
    intent: undefined,
    unfinished: undefined,
    readyFailed: undefined,
    ...(waits ? { phase: 'unready' } : { phase: 'ready', everReady: true }),
  });
  await rewriteMark(runner);
  return waits;
}
