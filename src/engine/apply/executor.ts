import { hasUnknown } from '../../model/value.ts';
import { Semaphore } from '../../util/semaphore.ts';
import { TimedOut, withDeadline } from '../../util/wait.ts';
import type { Desired } from '../desired/desired.ts';
import { asPlanned } from '../desired/expand.ts';
import { DEFAULT_FETCH_MS } from '../desired/lifecycle.ts';
import { flagChanges } from '../plan/changes.ts';
import type { Decision } from '../plan/decide.ts';
import { withAssumedValues } from '../plan/imports/records.ts';
import { type Detach, type Operation, type Put, removalsIn } from '../plan/order/operations.ts';
import { gatesOf, type Preparation } from '../plan/order/preparations.ts';
import type { Removal } from '../plan/removals.ts';
import { withObservation } from '../records/reconcile-records.ts';
import { HistoryNotes } from './around/history.ts';
import { LateChecks } from './around/late-checks.ts';
import { newRecord } from './create.ts';
import { remove } from './delete.ts';
import type { Activity } from './events.ts';
import { hasStaleMark, rewriteMark } from './mark.ts';
import { Mover } from './moves/move.ts';
import { keep, put } from './put.ts';
import { becomeReady } from './ready.ts';
import { type Attempt, Reporter } from './reporter.ts';
import type { Resolver } from './resolve.ts';
import type { Run } from './run.ts';
import { schedule } from './schedule.ts';
import { type FirstStage, splitPuts } from './stages.ts';
import { StepRunner } from './step-runner.ts';
import { keepInTrash } from './trash/keep.ts';
import { detach } from './update.ts';

/** What an operation is called in events. Undefined for one that the plan does not show. */
export function activityOf(operation: Operation): Activity | undefined {
  if (operation.type === 'remove') {
    const { keep, expired, action } = operation.removal ?? {};
    return keep ? 'keep' : expired ? 'expire' : action;
  }
  if (operation.type !== 'put') return operation.type;
  const { action, imported, restore } = operation.decision;
  if (restore) return 'restore';
  if (action === 'replace') return 'create';
  if (imported) return 'import';
  if (action !== 'keep') return action;
  return flagChanges(operation.decision).length > 0 ? 'update' : undefined;
}

/** A node of the graph that is run: an operation, a preparation, or the point at which a list of those has passed. */
type Task = Operation | Preparation | { readonly type: 'prepared'; readonly waitsFor: readonly Preparation[] };

/** Runs the operations of a plan in their order, a bounded number at a time, and emits events for each. */
export class Executor {
  readonly reporter: Reporter;
  readonly finished = new Set<Operation>();
  private readonly slots: Semaphore;
  readonly checks: LateChecks;
  private readonly history: HistoryNotes;

  constructor(
    private readonly run: Run,
    private readonly resolver: Resolver,
    parallelism: number,
  ) {
    this.slots = new Semaphore(parallelism);
    this.reporter = new Reporter(run);
    this.checks = new LateChecks(run, resolver);
    this.history = new HistoryNotes(run, resolver.plan);
  }

  /** Deletes and detaches wait until the creates are prepared, so that a failed download destroys nothing. */
  async executeAll(operations: readonly Operation[]): Promise<void> {
    const { preparations, ahead } = gatesOf(operations);
    const fetches = new Map(preparations.flatMap((item) => (item.waitsFor.has(item.put) ? [] : [[item.put, item]])));
    const all: Task = { type: 'prepared', waitsFor: preparations };
    const immediate: Task = { type: 'prepared', waitsFor: preparations.filter(({ waitsFor }) => waitsFor.size === 0) };
    const gatesBefore = (task: Task): readonly Task[] => {
      if (task.type === 'put') return [fetches.get(task) ?? []].flat();
      if (task.type === 'prepare' || task.type === 'prepared' || !activityOf(task)) return [];
      const waiting = ahead.get(task);
      return waiting ? [immediate, ...waiting] : [all];
    };
    const deletes = removalsIn(operations).some(({ action }) => action === 'delete');
    const puts = operations.filter((operation) => operation.type === 'put');
    const { stages, waitsFor } = splitPuts<Task>(puts, (task) => [...task.waitsFor, ...gatesBefore(task)]);
    await schedule<Task | FirstStage>(
      [...preparations, all, immediate, ...stages.values(), ...operations],
      waitsFor,
      async (task) => {
        if (task.type === 'prepare') return !fetches.has(task.put) || this.prepare(task, deletes);
        if (task.type === 'first stage') return task.start((pause) => this.execute(task.put, pause));
        if (task.type === 'prepared') return true;
        return (task.type === 'put' ? stages.get(task)?.resume() : undefined) ?? this.execute(task);
      },
    );
    for (const stage of stages.values()) await stage.abandon(this.run.signal);
  }

  /** A prepare is shown only once it reports progress, because most have nothing to fetch. */
  private prepare({ put: { decision }, waitsFor }: Preparation, deletes: boolean): Promise<boolean> {
    const { address, kind, connection, timeouts } = decision.desired;
    const { run } = this;
    const ms = timeouts.create ?? kind.meta.timeouts?.create ?? DEFAULT_FETCH_MS;
    const expired = () => new TimedOut('fetching its image', ms, 'Apply again to carry on, or raise timeouts.create.');
    return this.reporter.report(address, 'prepare', ({ begin }) =>
      this.inSlot(async () => {
        const progress = (message: string) => {
          begin();
          run.emit({ type: 'progress', address, action: 'prepare', message });
        };
        const { spec } = waitsFor.size > 0 ? await this.resolver.resolveSoFar(decision) : decision.desired;
        await withDeadline(ms, run.signal, expired, async (signal) => {
          const host = await run.session.hosts.context(connection, false, signal);
          await kind.read.prepare?.({ ...host, spec: asPlanned(spec), deletes, progress });
        });
      }),
    );
  }

  private async execute(operation: Operation, pause?: () => Promise<void>): Promise<boolean> {
    const activity = activityOf(operation);
    if (!activity && operation.type === 'remove') return true;
    const succeeded = await this.reporter.report(operation.address, activity ?? 'update', async (attempt) => {
      if (operation.type === 'put') return this.executePut(operation, attempt, pause);
      await this.inSlot(async () => {
        attempt.begin();
        this.checks.beforeEarlyStep(operation.address);
        this.history.begin(operation);
        if (operation.type === 'detach') await this.executeDetach(operation, attempt);
        else if (operation.type === 'move') await new Mover(this.run, this.resolver, operation, attempt).execute();
        else if (operation.removal) await this.executeRemove(operation.removal, attempt);
      });
    });
    if (succeeded) this.finished.add(operation);
    this.history.end(operation, succeeded);
    return succeeded;
  }

  private async executePut(operation: Put, attempt: Attempt, pause?: () => Promise<void>): Promise<void> {
    let { decision } = operation;
    if (decision.action === 'keep') {
      this.run.signal.throwIfAborted();
      if (decision.imported || flagChanges(decision).length > 0) attempt.begin();
      const { desired, runner } = await this.setUp(decision, attempt);
      await keep(runner, desired, decision);
      return hasStaleMark(runner.record) ? this.inSlot(() => rewriteMark(runner)) : undefined;
    }
    const isCyclic = !!operation.completesAfter?.length;
    if (pause && isCyclic) {
      if (hasUnknown(decision.values.attributes.id)) decision = await this.createAhead(decision, attempt);
      await pause();
    }
    const { desired, runner, waits } = await this.inSlot(async () => {
      attempt.begin();
      const { desired, runner } = await this.setUp(decision, attempt);
      return { desired, runner, waits: await put(runner, desired, decision) };
    });
    if (pause && !isCyclic) await this.awaitRoutes(runner, desired, pause);
    // Waiting for readiness puts little load on the host, so only its provision steps take a slot.
    if (waits && !decision.staysUnready) await becomeReady(runner, desired, this.resolver, this.slots);
    this.resolver.finished(desired);
  }

  /** Creates the object without its back references. Returns the decision for the update that adds them. */
  private createAhead(decision: Decision, attempt: Attempt): Promise<Decision> {
    return this.inSlot(async () => {
      attempt.begin();
      const desired = await this.resolver.resolve(decision, decision.desired.kind.meta.cyclicField);
      this.checks.beforeEarlyStep(desired.address);
      const runner = this.runnerFor(desired, decision, attempt);
      await put(runner, desired, decision);
      this.resolver.finished(desired);
      return { ...decision, action: 'update', impact: 'live', prior: runner.record };
    });
  }

  /** Lets the objects that lead to a machine be applied, and reads the addresses that they have given it. */
  private async awaitRoutes(runner: StepRunner, desired: Desired, pause: () => Promise<void>): Promise<void> {
    this.resolver.finished(desired);
    await pause();
    await runner.save(withObservation(runner.record, await runner.observeAfterChange()));
  }

  private executeDetach(operation: Detach, attempt: Attempt): Promise<void> {
    return detach(this.runnerFor(operation.decision.desired, operation.decision, attempt), operation);
  }

  private executeRemove(removal: Removal, attempt: Attempt): Promise<void> {
    const { record, keep } = removal;
    const kind = this.run.session.project.catalog.kind(record.kind);
    const timeouts = { delete: record.deleteTimeoutMs ?? (keep?.vacate ? DEFAULT_FETCH_MS : undefined) };
    attempt.runner = new StepRunner(this.run, kind, record, attempt.action, timeouts);
    return keep ? keepInTrash(attempt.runner, keep) : remove(attempt.runner, removal);
  }

  private inSlot<T>(work: () => Promise<T>): Promise<T> {
    return this.slots.run(() => {
      this.run.signal.throwIfAborted();
      return work();
    });
  }

  private runnerFor(desired: Desired, { action, prior, restore }: Decision, attempt: Attempt): StepRunner {
    const { records } = this.run;
    const kept = records.get(restore?.prior?.key ?? '');
    const existing = kept ?? (action === 'replace' ? undefined : prior);
    const record = existing ?? newRecord(desired, records);
    const timeouts = kept?.kept?.vacated ? { update: DEFAULT_FETCH_MS, ...desired.timeouts } : desired.timeouts;
    attempt.runner = new StepRunner(this.run, desired.kind, record, attempt.action, timeouts);
    if (!existing) attempt.runner.stageNew(record);
    return attempt.runner;
  }

  /** Fills in the values that were unknown at plan, and makes the runner. */
  private async setUp(decision: Decision, attempt: Attempt): Promise<{ desired: Desired; runner: StepRunner }> {
    // An object that is kept although its back references are unknown ignores changes to them.
    const isPartial = decision.action === 'keep' && decision.desired.backReferences;
    const desired = await this.resolver.resolve(
      decision,
      isPartial ? decision.desired.kind.meta.cyclicField : undefined,
    );
    this.checks.beforeStep(desired);
    this.history.beginPut(decision, desired);
    const runner = this.runnerFor(desired, decision, attempt);
    const completed = withAssumedValues(runner.record, desired);
    if (completed) await runner.save(completed);
    return { desired, runner };
  }
}
