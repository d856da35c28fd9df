import { compareAddresses } from '../../model/address.ts';
import { type Diagnostic, Diagnostics, toDiagnostic } from '../../model/diagnostic.ts';
import type { Gate } from '../../model/impact.ts';
import { isManaged, type Outputs, type RunResult } from '../../state/records.ts';
import type { LockedState } from '../../state/store.ts';
import { equal } from '../../util/json.ts';
import type { Session } from '../desired/session.ts';
import type { Operation } from '../plan/order/operations.ts';
import { removalsIn } from '../plan/order/operations.ts';
import type { Plan } from '../plan/plan.ts';
import { type MachineSummary, summaryOf } from '../records/machines.ts';
import { RecordIndex } from '../records/record-index.ts';
import { readAffectedAgain } from './affected.ts';
import type { Activity, ApplyEvent, Failure } from './events.ts';
import { activityOf, Executor } from './executor.ts';
import { unusedPins } from './lookups.ts';
import { outputsAfterDestroy } from './outputs.ts';
import type { Rescue } from './rescue.ts';
import { Resolver } from './resolve.ts';
import { Run } from './run.ts';
import { expire, extrasAtKeeping } from './trash/expire.ts';

export interface ApplyOptions extends Gate {
  readonly parallelism: number;
  readonly rescue?: Rescue;
  emit(event: ApplyEvent): void;
}

export interface ApplyResult {
  readonly result: RunResult;
  readonly done: Readonly<Partial<Record<Activity, number>>>;
  readonly failures: readonly Failure[];
  readonly skipped: number;
  /** The machines that it made. */
  readonly machines?: readonly MachineSummary[];
  readonly outputs: Outputs;
  readonly diagnostics: readonly Diagnostic[];
}

/** Counts the operations that finished. Emits `skipped` for each that neither finished nor failed, and counts those. */
function tally(operations: readonly Operation[], { reporter, finished }: Executor, emit: ApplyOptions['emit']) {
  const { failures } = reporter;
  const failed = new Set(
    failures.map(({ address, action }) => `${action === 'prepare' ? 'create' : action} ${address}`),
  );
  const done: Partial<Record<Activity, number>> = {};
  let skipped = 0;
  for (const operation of operations) {
    const action = activityOf(operation);
    if (!action) continue;
    if (finished.has(operation)) done[action] = (done[action] ?? 0) + 1;
    else if (!failed.has(`${action} ${operation.address}`)) {
      skipped++;
      emit({ type: 'skipped', address: operation.address, action });
    }
  }
  return { done, failures, skipped };
}

function machinesMade(operations: Iterable<Operation>, { records, session }: Run): MachineSummary[] {
  const made = [...operations].flatMap((operation) => {
    if (operation.type !== 'put') return [];
    const { action, desired, prior, imported, restore } = operation.decision;
    const isNew = action === 'create' || action === 'replace' || (action !== 'keep' && !imported && !prior?.everReady);
    return (isNew && !restore && desired.kind.machine && records.current(desired.address)) || [];
  });
  return made
    .map((one) => summaryOf(one, session.project.catalog))
    .sort((a, b) => compareAddresses(a.address, b.address));
}

/** Carries out a plan. A failure skips what depends on it, and all other branches finish. */
export async function applyPlan(
  session: Session,
  plan: Plan,
  state: LockedState,
  options: ApplyOptions,
): Promise<ApplyResult> {
  const { snapshot } = session;
  const { signal } = session.hosts.environment;
  const approved = {
    extras: new Map([...plan.extras, ...extrasAtKeeping(plan)]),
    blank: plan.blank,
    deny: options.deny,
    allow: options.allow,
    expiring: removalsIn(plan.expiry).map(({ record }) => record.key),
  };
  const run = new Run(session, new RecordIndex(snapshot.objects), state, options.emit, options.rescue, approved);
  const reconciliation = plan.reconciled.records.since(snapshot.objects);
  if (reconciliation.put.length + reconciliation.remove.length > 0) await run.commit(reconciliation);

  const resolver = new Resolver(run, plan);
  const expired = await expire(new Executor(run, resolver, options.parallelism), plan);
  const executor = new Executor(run, resolver, options.parallelism);
  await executor.executeAll(plan.operations);
  if (run.broken) throw run.broken;
  const { done, failures, skipped } = tally(plan.operations, executor, (event) => options.emit(event));
  if (plan.reconciled.takenOver.length > 0) done.forget = (done.forget ?? 0) + plan.reconciled.takenOver.length;

  const repinned = plan.changes.filter(({ address, action }) => action === 'update' && plan.values.get(address)?.pin);
  if (repinned.length > 0) done.update = (done.update ?? 0) + repinned.length;

  if (expired.count > 0) done.expire = expired.count;
  const diagnostics = new Diagnostics();
  for (const warning of expired.warnings) diagnostics.add(warning);
  if (!signal.aborted) await readAffectedAgain(run, plan, executor.finished, resolver);
  if (!signal.aborted) await resolver.lookUp().catch((error) => diagnostics.add(toDiagnostic(error)));
  if (!signal.aborted) for (const failure of executor.checks.atTheEnd()) diagnostics.add(failure);
  const remove = unusedPins(run, plan);
  if (remove.length > 0) await run.commit({ remove });
  // After an undo, the last values are those of the run that it took back.
  const outputs =
    plan.destroy || (plan.wayBack && !run.records.all().some(isManaged))
      ? outputsAfterDestroy(session, run.records)
      : resolver.outputs(plan.wayBack ? {} : snapshot.outputs, diagnostics);
  const hasErrors = [...plan.diagnostics, ...diagnostics.all()].some(({ severity }) => severity === 'error');
  const isIncomplete = hasErrors || failures.length + skipped > 0;
  const result = signal.aborted ? 'interrupted' : isIncomplete ? 'failed' : 'succeeded';
  const outputsChanged = !equal(outputs, snapshot.outputs);
  if (run.written || outputsChanged) await run.commit({ result, outputs: outputsChanged ? outputs : undefined });
  const machines = machinesMade(executor.finished, run);
  return { result, done, failures, skipped, machines, outputs, diagnostics: diagnostics.all() };
}
