import { statusOf } from '../../state/records.ts';
import { Interrupted, messageOf, remedyOf } from '../../util/errors.ts';
import { Semaphore } from '../../util/semaphore.ts';
import type { Desired } from '../desired/desired.ts';
import { asPlanned } from '../desired/expand.ts';
import type { Decision } from '../plan/decide.ts';
import { withAssumedValues } from '../plan/imports/records.ts';
import type { Operation } from '../plan/order/operations.ts';
import { newRecord } from './create.ts';
import { remove } from './delete.ts';
import type { Activity, Failure } from './events.ts';
import { hasStaleMark, rewriteMark } from './mark.ts';
import { becomeReady, keep, put } from './put.ts';
import type { Resolver } from './resolve.ts';
import type { Run } from './run.ts';
import { StepRunner } from './step-runner.ts';
import { detach } from './update.ts';

/** Undefined for an operation that changes nothing on a host. */
export function activityOf(operation: Operation): Activity | undefined {
  if (operation.type === 'remove') return operation.removal?.action;
  if (operation.type === 'detach') return 'detach';
  const { action, imported } = operation.decision;
  if (action === 'replace') return 'create';
  return imported ? 'import' : action === 'keep' ? undefined : action;
}

/** One operation under way. */
interface Attempt {
  readonly action: Activity;
  runner?: StepRunner;
  begin(): void;
}

/** Carries out single operations, a bounded number at a time, and reports on each. */
export class Performer {
  readonly failures: Failure[] = [];
  readonly finished = new Set<Operation>();
  private readonly slots: Semaphore;

  constructor(
    private readonly run: Run,
    private readonly resolver: Resolver,
    parallelism: number,
  ) {
    this.slots = new Semaphore(parallelism);
  }

  /** Only work that has progress to show is announced: most images are already at hand. */
  prepare({ desired }: Decision): Promise<boolean> {
    const { address, kind, spec } = desired;
    return this.report(address, 'prepare', ({ begin }) =>
      this.inSlot(async () => {
        const progress = (message: string) => {
          begin();
          this.run.emit({ type: 'progress', address, action: 'prepare', message });
        };
        await kind.read.prepare?.({ spec: asPlanned(spec), signal: this.run.signal, progress });
      }),
    );
  }

  async perform(operation: Operation): Promise<boolean> {
    const activity = activityOf(operation);
    if (!activity && operation.type === 'remove') return true;
    const succeeded = await this.report(operation.address, activity ?? 'update', async (attempt) => {
      if (operation.type === 'put') return this.bringAbout(operation.decision, attempt);
      await this.inSlot(async () => {
        attempt.begin();
        if (operation.type === 'detach') {
          const { decision, targets } = operation;
          await detach(this.runnerFor(decision.desired, decision, attempt), decision, targets);
        } else if (operation.removal) {
          const { object } = operation.removal;
          const kind = this.run.session.project.catalog.kind(object.kind);
          attempt.runner = new StepRunner(this.run, kind, object, attempt.action, { delete: object.deleteTimeoutMs });
          await remove(attempt.runner, operation.removal);
        }
      });
    });
    if (succeeded) this.finished.add(operation);
    return succeeded;
  }

  private inSlot<T>(work: () => Promise<T>): Promise<T> {
    return this.slots.run(() => {
      this.run.signal.throwIfAborted();
      return work();
    });
  }

  private runnerFor(desired: Desired, { action, prior }: Decision, attempt: Attempt): StepRunner {
    const { records } = this.run;
    const existing = action === 'replace' ? undefined : prior;
    const record = existing ?? newRecord(desired, records);
    attempt.runner = new StepRunner(this.run, desired.kind, record, attempt.action, desired.timeouts);
    if (!existing) attempt.runner.introduce(record);
    return attempt.runner;
  }

  private async setUp(decision: Decision, attempt: Attempt): Promise<{ desired: Desired; runner: StepRunner }> {
    const desired = await this.resolver.resolve(decision);
    const runner = this.runnerFor(desired, decision, attempt);
    const completed = withAssumedValues(runner.record, desired);
    if (completed) await runner.save(completed);
    return { desired, runner };
  }

  private async bringAbout(decision: Decision, attempt: Attempt): Promise<void> {
    if (decision.action === 'keep') {
      this.run.signal.throwIfAborted();
      if (decision.imported) attempt.begin();
      const { desired, runner } = await this.setUp(decision, attempt);
      await keep(runner, desired, decision);
      return hasStaleMark(runner.record) ? this.inSlot(() => rewriteMark(runner)) : undefined;
    }
    const { desired, runner, waits } = await this.inSlot(async () => {
      attempt.begin();
      const { desired, runner } = await this.setUp(decision, attempt);
      return { desired, runner, waits: await put(runner, desired, decision) };
    });
    // Waiting for a guest costs nothing, so it holds no slot.
    if (waits) await becomeReady(runner, desired, this.resolver);
    this.resolver.finished(desired);
  }

  private async report(address: string, action: Activity, work: (attempt: Attempt) => Promise<void>): Promise<boolean> {
    const { run } = this;
    let startedAt: number | undefined;
    const begin = () => {
      if (startedAt === undefined) run.emit({ type: 'started', address, action });
      startedAt ??= Date.now();
    };
    const attempt: Attempt = { action, begin };
    try {
      await work(attempt);
      if (startedAt !== undefined) run.emit({ type: 'done', address, action, elapsedMs: Date.now() - startedAt });
      return true;
    } catch (error) {
      // Work that was never begun is skipped, not failed.
      if (startedAt === undefined && error === run.signal.reason) return false;
      const { runner } = attempt;
      const object = runner && run.records.get(runner.record.key);
      const status = object && object.phase !== 'abandoned' && !run.broken ? statusOf(object) : undefined;
      const failure: Failure = {
        type: 'failed',
        address,
        action,
        interrupted: error instanceof Interrupted || undefined,
        step: runner?.step,
        message: messageOf(error),
        remedy: remedyOf(error),
        status,
      };
      this.failures.push(failure);
      run.emit(failure);
      return false;
    }
  }
}
