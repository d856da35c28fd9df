import { SELF_FIELD } from '../../manifest/load/declarations.ts';
import type { Observation } from '../../sdk/index.ts';
import { isCurrent } from '../../state/records.ts';
import { Interrupted } from '../../util/errors.ts';
import { equal, type JsonObject } from '../../util/json.ts';
import { compare } from '../desired/compare.ts';
import type { Desired } from '../desired/desired.ts';
import { bookkeeping, storable } from '../desired/stored-form.ts';
import type { Decision } from '../plan/decide.ts';
import { awaitsOwner } from '../plan/removals.ts';
import { withObservation } from '../records/reconcile-records.ts';
import { create, observeAfterChange } from './create.ts';
import { rewriteMark } from './mark.ts';
import type { Resolver } from './resolve.ts';
import type { StepRunner } from './step-runner.ts';
import { headingFor, update } from './update.ts';

/** Edges and flags are rewritten even when nothing changes on the host. */
export async function keep(runner: StepRunner, desired: Desired, { seen }: Decision): Promise<void> {
  const { record, kind, run } = runner;
  const spec = storable(
    kind,
    desired.lifecycle.ignore_changes.length > 0 || seen ? compare(desired, record, seen).spec : desired.spec,
  );
  const patch = { ...bookkeeping(desired, run.records), spec };
  if (!equal({ ...record, ...patch }, record)) await runner.save(patch);
}

/** A new machine's parts are flagged until it stands. The flag goes first, so a crash errs towards guarding them. */
async function noteService(runner: StepRunner): Promise<void> {
  const { run, record } = runner;
  if (record.owner && !record.everReady && !run.records.current(record.owner)?.everReady)
    runner.stage({ notes: { ...record.notes, awaits_owner: true } });
  const parts = run.records.partsOf(record.address).filter((part) => isCurrent(part) && awaitsOwner(part));
  if (parts.length > 0)
    await run.commit({ put: parts.map((part) => ({ ...part, notes: { ...part.notes, awaits_owner: undefined } })) });
}

/** Does the work on the host. Gives whether `becomeReady` must follow. */
export async function put(runner: StepRunner, desired: Desired, { action, impact }: Decision): Promise<boolean> {
  const { kind, run } = runner;
  let result: { spec: JsonObject; seen: Observation };
  if (action === 'create' || action === 'replace') {
    await create(runner, desired.spec, false);
    result = { spec: runner.record.spec, seen: await observeAfterChange(runner) };
  } else {
    if (runner.record.phase === 'creating') {
      const { spec, changes } = compare(desired, runner.record, undefined);
      runner.stage(headingFor(runner, desired, storable(kind, spec), changes));
      await create(runner, spec, true);
    }
    result = await update(runner, desired, impact);
  }
  await noteService(runner);
  const waits = kind.readiness?.ready !== undefined && (kind.readiness?.waits?.(result.spec) ?? true);
  await runner.save({
    ...withObservation(runner.record, result.seen),
    ...bookkeeping(desired, run.records),
    spec: result.spec,
    intent: undefined,
    unfinished: undefined,
    readyFailed: undefined,
    ...(waits ? { phase: 'unready' } : { phase: 'ready', everReady: true }),
  });
  await rewriteMark(runner);
  return waits;
}

export async function becomeReady(runner: StepRunner, desired: Desired, resolver: Resolver): Promise<void> {
  const { id = '', spec, everReady } = runner.record;
  // Steps are read afresh from the manifest, so edits that the plan ignored would run.
  const ignored = everReady && desired.lifecycle.ignore_changes.includes(SELF_FIELD) && { [SELF_FIELD]: undefined };
  const withSelf = async () => {
    await runner.save(withObservation(runner.record, await observeAfterChange(runner)));
    return (await resolver.withSelf(desired)) as JsonObject;
  };
  try {
    await runner.perform(
      'ready',
      () => ({ id, spec: { ...desired.spec, ...spec, ...ignored } as JsonObject, withSelf }),
      (context) => runner.kind.readiness?.ready?.(context),
    );
  } catch (error) {
    if (!(error instanceof Interrupted) && !runner.run.broken)
      await runner.save({ readyFailed: true, intent: undefined });
    throw error;
  }
  const seen = await observeAfterChange(runner);
  await runner.save({ ...withObservation(runner.record, seen), phase: 'ready', everReady: true });
}
