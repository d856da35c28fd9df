import { type Diagnostic, Diagnostics, toDiagnostic } from '../../model/diagnostic.ts';
import type { Outputs, RunResult } from '../../state/records.ts';
import type { LockedState } from '../../state/store.ts';
import { equal } from '../../util/json.ts';
import type { Session } from '../desired/session.ts';
import type { Operation, Put } from '../plan/order/operations.ts';
import type { Plan } from '../plan/plan.ts';
import { RecordIndex } from '../records/record-index.ts';
import type { Activity, ApplyEvent, Failure } from './events.ts';
import { activityOf, Performer } from './executor.ts';
import { outputsAfterDestroy } from './outputs.ts';
import type { Rescue } from './rescue.ts';
import { Resolver } from './resolve.ts';
import { Run } from './run.ts';
import { schedule } from './schedule.ts';

export interface ApplyOptions {
  readonly parallelism: number;
  readonly rescue?: Rescue;
  emit(event: ApplyEvent): void;
}

export interface ApplyResult {
  readonly result: RunResult;
  readonly done: Readonly<Partial<Record<Activity, number>>>;
  readonly failures: readonly Failure[];
  readonly skipped: number;
  readonly outputs: Outputs;
  readonly diagnostics: readonly Diagnostic[];
}

type Task = Operation | { readonly type: 'prepare'; readonly put: Put } | { readonly type: 'prepared' };

/** Runs the graph, with one addition: nothing is taken apart until every create has what it needs. */
async function runOperations(operations: readonly Operation[], performer: Performer): Promise<void> {
  const preparations = new Map<Task, Task>();
  for (const put of operations) {
    if (put.type !== 'put' || !put.decision.desired.kind.read.prepare) continue;
    if (activityOf(put) === 'create' || put.decision.prior?.phase === 'creating')
      preparations.set(put, { type: 'prepare', put });
  }
  const prepared: Task = { type: 'prepared' };
  const waitsFor = (task: Task): Iterable<Task> => {
    if (task.type === 'prepare') return [];
    if (task.type === 'prepared') return preparations.values();
    const gate = task.type === 'put' ? preparations.get(task) : activityOf(task) && prepared;
    return gate ? [...task.waitsFor, gate] : task.waitsFor;
  };
  await schedule([...preparations.values(), prepared, ...operations], waitsFor, async (task) => {
    if (task.type === 'prepared') return true;
    return task.type === 'prepare' ? performer.prepare(task.put.decision) : performer.perform(task);
  });
}

/** Carries out a plan. A failure skips what depends on it, and all other branches finish. */
export async function applyPlan(
  session: Session,
  plan: Plan,
  state: LockedState,
  options: ApplyOptions,
): Promise<ApplyResult> {
  const { snapshot, hosts } = session;
  const run = new Run(session, new RecordIndex(snapshot.objects), state, options.emit, options.rescue);
  const reconciliation = plan.reconciled.records.since(snapshot.objects);
  if (reconciliation.put.length + reconciliation.remove.length > 0) await run.commit(reconciliation);

  const resolver = new Resolver(run, plan);
  const performer = new Performer(run, resolver, options.parallelism);
  await runOperations(plan.operations, performer);
  if (run.broken) throw run.broken;

  const { failures, finished } = performer;
  const failed = new Set(
    failures.map(({ address, action }) => `${action === 'prepare' ? 'create' : action} ${address}`),
  );
  const done: Partial<Record<Activity, number>> = {};
  let skipped = 0;
  for (const operation of plan.operations) {
    const action = activityOf(operation);
    if (!action) continue;
    if (finished.has(operation)) done[action] = (done[action] ?? 0) + 1;
    else if (!failed.has(`${action} ${operation.address}`)) {
      skipped++;
      options.emit({ type: 'skipped', address: operation.address, action });
    }
  }

  const diagnostics = new Diagnostics();
  if (!hosts.environment.signal.aborted) await resolver.lookUp().catch((error) => diagnostics.add(toDiagnostic(error)));
  const outputs = plan.destroy
    ? outputsAfterDestroy(session, run.records)
    : resolver.outputs(snapshot.outputs, diagnostics);
  const troubled =
    failures.length + skipped > 0 ||
    [...plan.diagnostics, ...diagnostics.all()].some(({ severity }) => severity === 'error');
  const result = hosts.environment.signal.aborted ? 'interrupted' : troubled ? 'failed' : 'succeeded';
  const outputsChanged = !equal(outputs, snapshot.outputs);
  if (run.written || outputsChanged) await run.commit({ result, outputs: outputsChanged ? outputs : undefined });
  return { result, done, failures, skipped, outputs, diagnostics: diagnostics.all() };
}
