import { SELF_FIELD } from '../../manifest/load/declarations.ts';
import type { Observation } from '../../sdk/kind.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import { Interrupted } from '../../util/errors.ts';
import { equal, type JsonObject } from '../../util/json.ts';
import { compare } from '../desired/compare.ts';
import type { Desired } from '../desired/desired.ts';
import type { Decision } from '../plan/decide.ts';
import { awaitsOwner } from '../plan/removals.ts';
import { withObservation } from '../records/reconcile-records.ts';
import { create, observeAfterChange } from './create.ts';
import { bookkeeping, storable } from './record.ts';
import type { Resolver } from './resolve.ts';
import type { Worker } from './step-runner.ts';
import { headingFor, update } from './update.ts';

export function hasStaleMark({ id, address, markedAddress }: StoredObject): boolean {
  return id !== undefined && address !== markedAddress;
}

export async function remark(worker: Worker): Promise<void> {
  const { id = '', spec, address } = worker.record;
  if (!hasStaleMark(worker.record)) return;
  await worker.perform(
    'update',
    () => ({ id, spec }),
    (context) => worker.kind.remark?.(context),
  );
  await worker.save({ markedAddress: address });
}

/** Edges and flags are rewritten even when nothing changes on the host. */
export async function keep(worker: Worker, desired: Desired, { seen }: Decision): Promise<void> {
  const { record, kind, run } = worker;
  const spec = storable(
    kind,
    desired.lifecycle.ignore_changes.length > 0 || seen ? compare(desired, record, seen).spec : desired.spec,
  );
  const patch = { ...bookkeeping(desired, run.ledger), spec };
  if (!equal({ ...record, ...patch }, record)) await worker.save(patch);
}

/** A new machine's parts are flagged until it stands. The flag goes first, so a crash errs towards guarding them. */
async function noteService(worker: Worker): Promise<void> {
  const { run, record } = worker;
  if (record.owner && !record.everReady && !run.ledger.current(record.owner)?.everReady)
    worker.stage({ notes: { ...record.notes, awaits_owner: true } });
  const parts = run.ledger.partsOf(record.address).filter((part) => isCurrent(part) && awaitsOwner(part));
  if (parts.length > 0)
    await run.commit({ put: parts.map((part) => ({ ...part, notes: { ...part.notes, awaits_owner: undefined } })) });
}

/** Does the work on the host. Gives whether `becomeReady` must follow. */
export async function put(worker: Worker, desired: Desired, { action, impact }: Decision): Promise<boolean> {
  const { kind, run } = worker;
  let result: { spec: JsonObject; seen: Observation };
  if (action === 'create' || action === 'replace') {
    await create(worker, desired.spec, false);
    result = { spec: worker.record.spec, seen: await observeAfterChange(worker) };
  } else {
    if (worker.record.phase === 'creating') {
      const { spec, changes } = compare(desired, worker.record, undefined);
      worker.stage(headingFor(worker, desired, storable(kind, spec), changes));
      await create(worker, spec, true);
    }
    result = await update(worker, desired, impact);
  }
  await noteService(worker);
  const waits = kind.ready !== undefined && (kind.waits?.(result.spec) ?? true);
  await worker.save({
    ...withObservation(worker.record, result.seen),
    ...bookkeeping(desired, run.ledger),
    spec: result.spec,
    intent: undefined,
    unfinished: undefined,
    readyFailed: undefined,
    ...(waits ? { phase: 'unready' } : { phase: 'ready', everReady: true }),
  });
  await remark(worker);
  return waits;
}

export async function becomeReady(worker: Worker, desired: Desired, resolver: Resolver): Promise<void> {
  const { id = '', spec, everReady } = worker.record;
  // Steps are read afresh from the manifest, so edits that the plan ignored would run.
  const ignored = everReady && desired.lifecycle.ignore_changes.includes(SELF_FIELD) && { [SELF_FIELD]: undefined };
  const withSelf = async () => {
    await worker.save(withObservation(worker.record, await observeAfterChange(worker)));
    return (await resolver.withSelf(desired)) as JsonObject;
  };
  try {
    await worker.perform(
      'ready',
      () => ({ id, spec: { ...desired.spec, ...spec, ...ignored } as JsonObject, withSelf }),
      (context) => worker.kind.ready?.(context),
    );
  } catch (error) {
    if (!(error instanceof Interrupted) && !worker.run.broken)
      await worker.save({ readyFailed: true, intent: undefined });
    throw error;
  }
  const seen = await observeAfterChange(worker);
  await worker.save({ ...withObservation(worker.record, seen), phase: 'ready', everReady: true });
}
