import { isAtLeast, isDenied, isImpact } from '../../model/impact.ts';
import { referencesIn } from '../../model/reference.ts';
import type { Observation } from '../../sdk/index.ts';
import type { StoredObject, UnfinishedUpdate } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { equal, type JsonObject } from '../../util/json.ts';
import { compare, formerSpecs, type JudgedChange, spellings } from '../desired/compare.ts';
import type { Desired } from '../desired/desired.ts';
import { edgesOf, joinEdges, secrecyOf, storedSpec } from '../desired/stored-form.ts';
import type { Decision } from '../plan/decide.ts';
import { assumedFields } from '../plan/imports/records.ts';
import { withFormerReferences } from '../plan/moves/follow.ts';
import type { Detach } from '../plan/order/operations.ts';
import { withObservation } from '../records/reconcile-records.ts';
import { observationOf } from '../records/refresh.ts';
import { withUnfinished } from '../records/transitions.ts';
import type { StepRunner } from './step-runner.ts';

export const APPLY_AGAIN = 'Nothing was done to it. Apply again to see a new plan.';

export function inPlace(changes: readonly JudgedChange[]): UnfinishedUpdate['fields'] {
  return changes.flatMap(({ path, effect }) => (isImpact(effect) ? [{ path, effect }] : []));
}

/** It is recorded before the first step, so that the manifest from before the flag can take that step back. */
function flagKeepData({ record }: StepRunner, { lifecycle }: Desired): Partial<StoredObject> {
  return lifecycle.keep_data ? { lifecycle: { ...record.lifecycle, keepData: true } } : {};
}

/**
 * What to record before an update to `spec` starts. Until it finishes, the record has both its old and its new edges.
 */
export function pendingUpdate(
  runner: StepRunner,
  desired: Desired,
  spec: JsonObject,
  changes: readonly JudgedChange[],
): Partial<StoredObject> {
  return {
    edges: joinEdges(runner.record.edges, edgesOf(desired, runner.run.records)),
    ...secrecyOf(desired, runner.record, () => true),
    ...flagKeepData(runner, desired),
    unfinished: withUnfinished(runner.record, { specs: [spec], fields: inPlace(changes) }),
  };
}

/** Records whether the plan restarts the machine for a reason outside its fields, so that a crash does not lose that. */
export function stageRestart(runner: StepRunner, { restartDue }: Decision): void {
  runner.stage({ unfinished: withUnfinished(runner.record, { restart: restartDue || undefined }) });
}

/** Refuses a change that the host has made costlier than the plan showed, unless it disturbs nobody and is not denied. */
function checkWithinPlan({ run, record, kind }: StepRunner, planned: Decision, changes: readonly JudgedChange[]): void {
  // An object that has never been ready may be restarted, since nobody uses it yet.
  const tolerated = record.everReady ? 'live' : 'restart';
  const plannedWork = [...planned.changes, ...(planned.prior?.unfinished?.fields ?? [])];
  const isAllowed = ({ path, effect, copies }: JudgedChange) => {
    if (!isImpact(effect) || copies) return false;
    // Agreeing to lose one thing is not agreeing to lose another.
    if (effect === 'data-loss') return plannedWork.some((work) => work.effect === effect && equal(work.path, path));
    if (isAtLeast(planned.impact, effect)) return true;
    return isAtLeast(tolerated, effect) && !isDenied(record.address, effect, run.approved);
  };
  const beyond = changes.find(
    (change) => !isAllowed(change) && !assumedFields(record).includes(String(change.path[0])),
  );
  if (beyond)
    throw new UserError(`${spellings(kind, beyond.path)[0]} now needs more than the plan announced`, APPLY_AGAIN);
}

/**
 * Compares with the host again, and changes the object in place. Returns the spec that it then has, and its
 * observation.
 */
export async function update(
  runner: StepRunner,
  desired: Desired,
  decision: Decision,
): Promise<{ spec: JsonObject; seen: Observation }> {
  const { kind } = runner;
  const presence = await runner.observeIfStillOurs();
  const seen = observationOf(presence);
  if (!seen) {
    throw new UserError(
      presence.state === 'hidden' ? presence.why : 'it has gone from the host since the plan was made',
      APPLY_AGAIN,
    );
  }
  const compared = compare(desired, runner.record, seen);
  checkWithinPlan(runner, decision, compared.changes);
  const spec = storedSpec(kind, compared.spec);
  const former = formerSpecs(runner.record);
  runner.stage({ ...withObservation(runner.record, seen), ...pendingUpdate(runner, desired, spec, compared.changes) });
  const changes = runner.record.unfinished?.fields ?? [];
  const restartDue = runner.record.unfinished?.restart === true;
  const isOwed = restartDue || runner.record.unfinished?.afterDelete || seen.unfinished;
  if (changes.length === 0 && !isOwed) return { spec, seen };

  const changed = (...fields: (string | number)[]) => changes.some(({ path }) => fields.includes(path[0] ?? ''));
  try {
    await runner.perform(
      'update',
      () => ({
        id: seen.id,
        spec: compared.spec as JsonObject,
        seen,
        changes,
        changed,
        formerSpecs: former,
        restartDue,
        usersToRestart: decision.usersToRestart ?? [],
      }),
      (context) => kind.write.update?.(context),
    );
  } catch (error) {
    const after = runner.run.signal.aborted ? undefined : await runner.observe().then(observationOf, () => undefined);
    if (after) await runner.save(withObservation(runner.record, after));
    throw error;
  }
  // A kind may read only what the spec describes, so it must see the new one.
  runner.stage({ spec });
  return { spec, seen: await runner.observeAfterChange() };
}

export async function detach(runner: StepRunner, { decision, targets, claims }: Detach): Promise<void> {
  if (runner.record.id === undefined) return;
  const seen = observationOf(await runner.observeIfStillOurs());
  const { desired, followed = [] } = decision;
  // A move that its references follow may or may not have been made yet.
  const following = followed.filter(({ former }) =>
    referencesIn(runner.record.spec).some(({ $to }) => $to === former.$to),
  );
  const unmoved = { ...desired, spec: withFormerReferences(desired.spec, following) };
  if (seen && following.length === followed.length)
    checkWithinPlan(runner, decision, compare(unmoved, runner.record, seen).changes);
  stageRestart(runner, decision);
  // If this run stops after the detach, the next plan must still update the object.
  runner.stage({
    ...flagKeepData(runner, desired),
    unfinished: withUnfinished(runner.record, { fields: inPlace(decision.changes) }),
  });
  const { id, spec } = runner.record;
  await runner.perform(
    'update',
    () => ({
      id,
      spec,
      formerSpecs: formerSpecs(runner.record),
      usersToRestart: decision.usersToRestart ?? [],
      impact: decision.impact,
    }),
    (context) =>
      claims.length > 0 ? runner.kind.write.release?.(context, claims) : runner.kind.write.detach?.(context, targets),
  );
}
