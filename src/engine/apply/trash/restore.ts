/** Brings an object back from the trash. */
import type { Observation } from '../../../sdk/index.ts';
import { UserError } from '../../../util/errors.ts';
import type { JsonObject } from '../../../util/json.ts';
import { compare } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import { revert } from '../../desired/diff.ts';
import { storedSpec } from '../../desired/stored-form.ts';
import type { Decision } from '../../plan/decide.ts';
import { lastObservation, outOfTrash } from '../../plan/trash/restore.ts';
import { costsData, ignoring } from '../../plan/trash/way-back.ts';
import { withObservation } from '../../records/reconcile-records.ts';
import type { KeptRecord } from '../../records/record-index.ts';
import { observationOf } from '../../records/refresh.ts';
import type { StepRunner } from '../step-runner.ts';
import { pendingUpdate, stageRestart, update } from '../update.ts';

const halfOut = (record: KeptRecord): KeptRecord => ({ ...record, kept: { ...record.kept, unfinished: true } });

/** Restores the object, and then updates it. `planned` is the plan's decision about it. Returns as `update` does. */
export async function restore(
  runner: StepRunner,
  desired: Desired,
  planned: Decision,
): Promise<{ spec: JsonObject; seen: Observation }> {
  const { run, kind } = runner;
  const presence = await runner.observeIfStillOurs();
  const found = observationOf(presence);
  if (!found) {
    const why = presence.state === 'hidden' ? presence.why : 'it has gone from the trash since the plan was made';
    throw new UserError(why, 'Apply again to see a new plan.');
  }
  const record = runner.record as KeptRecord;
  const former = outOfTrash(record, desired);
  const { spec, changes } = compare(desired, former, lastObservation(former));
  // The plan has taken these to match.
  const assumed = changes.filter(costsData);
  const applied = revert(
    kind,
    record.spec,
    assumed.map((change) => ({ ...change, before: change.after })),
  );

  stageRestart(runner, planned);
  const pending = pendingUpdate(
    runner,
    desired,
    storedSpec(kind, spec),
    changes.filter((one) => !costsData(one)),
  );
  // A machine whose disk is on its way out counts as half restored, so that no other machine gets that disk.
  const owners = record.owner ? run.records.kept().filter(({ kept }) => kept.needs.includes(record.key)) : [];
  await runner.save({ ...halfOut(record), ...pending }, { put: owners.map(halfOut) });
  await runner.perform(
    'update',
    () => ({ id: found.id, spec: spec as JsonObject }),
    (context) => kind.trash?.restore?.(context),
  );

  const { address, owner } = desired;
  const back = withObservation(runner.record, await runner.observeAfterChange());
  runner.stageNew({
    ...back,
    address,
    owner,
    spec: applied as JsonObject,
    kept: undefined,
    taint: undefined,
    movedTo: undefined,
  });
  await runner.save({ readyFailed: undefined, triggers: undefined });
  // `spec` has the old values of the fields that are ignored. Keeping may have changed those too, so they count now.
  const whole = { ...desired, spec, lifecycle: { ...desired.lifecycle, ignore_changes: [] } };
  // Unless it was only half kept it is off, so whatever it takes to put it back in service disturbs nobody.
  return update(runner, ignoring(whole, assumed), { ...planned, impact: 'restart' });
}
