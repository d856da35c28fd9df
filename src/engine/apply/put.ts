import type { Observation } from '../../sdk/index.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import { equal, type JsonObject } from '../../util/json.ts';
import { compare } from '../desired/compare.ts';
import type { Desired } from '../desired/desired.ts';
import { storedMetadata, storedSpec } from '../desired/stored-form.ts';
import type { Decision } from '../plan/decide.ts';
import { withObservation } from '../records/reconcile-records.ts';
import { stopTombstoneKeys } from '../records/tombstones.ts';
import { awaitsOwner } from '../records/transitions.ts';
import { create } from './create.ts';
import { rewriteMark } from './mark.ts';
import { readBack } from './read-back.ts';
import { waitsFor } from './ready.ts';
import type { StepRunner } from './step-runner.ts';
import { restore } from './trash/restore.ts';
import { pendingUpdate, stageRestart, update } from './update.ts';

/** Updates the record of an object that needs no change, since its edges and lifecycle flags may still differ. */
export async function keep(runner: StepRunner, desired: Desired, { seen }: Decision): Promise<void> {
  const { record, kind, run } = runner;
  const spec = storedSpec(
    kind,
    desired.lifecycle.ignore_changes.length > 0 || seen ? compare(desired, record, seen).spec : desired.spec,
  );
  const patch = { ...storedMetadata(desired, run.records), spec, startedWith: undefined };
  if (!equal({ ...record, ...patch }, record)) await runner.save(patch);
}

/** Flags a new owned part `awaits_owner` until its owner has been created. */
function flagIfAwaitingOwner(runner: StepRunner): void {
  const { run, record } = runner;
  if (record.owner && !record.everReady && !run.records.current(record.owner)?.everReady)
    runner.stage({ notes: { ...record.notes, awaits_owner: true } });
}

/** Returns the parts that were waiting for this owner, whether new or left by a former one, as its own. */
function claimParts({ run, record }: StepRunner): StoredObject[] {
  return run.records
    .partsOf(record.address)
    .filter((part) => isCurrent(part) && (awaitsOwner(part) || (part.formerOwner && !part.taint)))
    .map(({ formerOwner, ...part }) => ({ ...part, notes: { ...part.notes, awaits_owner: undefined } }));
}

/** Runs the rest of an interrupted create. An update must follow, since the manifest may have changed meanwhile. */
async function finishCreate(runner: StepRunner, desired: Desired, { seen, ownerStays }: Decision): Promise<void> {
  const { spec, changes } = compare(desired, runner.record, seen);
  runner.stage(pendingUpdate(runner, desired, storedSpec(runner.kind, spec), changes));
  await create(runner, spec, true, ownerStays);
  // If the update finds more to do than the plan could see, the next plan must see it too.
  await runner.save({ createFinished: true });
}

/** Creates, restores, resumes or updates the object, and records the result. Returns whether `becomeReady` must follow. */
export async function put(runner: StepRunner, desired: Desired, decision: Decision): Promise<boolean> {
  const { kind, run } = runner;
  let result: { spec: JsonObject; seen: Observation };
  if (decision.restore) result = await restore(runner, desired, decision.restore);
  else if (decision.action === 'create' || decision.action === 'replace') {
    await create(runner, desired.spec, false, decision.ownerStays);
    result = { spec: runner.record.spec, seen: await runner.observeAfterChange() };
  } else {
    stageRestart(runner, decision);
    if (runner.record.phase === 'creating') await finishCreate(runner, desired, decision);
    result = await update(runner, desired, decision);
  }
  flagIfAwaitingOwner(runner);
  const waits = waitsFor(kind, result.spec);
  // The waits and provision steps of a stopped machine are still due when it is started.
  const isUnready = waits || (desired.stopped && waitsFor(kind, { ...result.spec, running: true }));
  const finished: Partial<StoredObject> = {
    ...withObservation(runner.record, result.seen),
    ...storedMetadata(desired, run.records),
    spec: result.spec,
    intent: undefined,
    unfinished: undefined,
    createFinished: undefined,
    startedWith: undefined,
    readyFailed: undefined,
    ...(isUnready ? { phase: 'unready' } : { phase: 'ready', everReady: true }),
  };
  const former = runner.record;
  // From here on, the machine's own record keeps its stop.
  await runner.save(finished, { put: claimParts(runner), remove: stopTombstoneKeys(run.records.at(former.address)) });
  await rewriteMark(runner);
  await readBack(runner, desired, former, result.seen);
  return waits;
}
