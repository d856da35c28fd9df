import { statusOf } from '../../state/records.ts';
import { Interrupted, messageOf, remedyOf } from '../../util/errors.ts';
import { remedyWithTrash } from '../plan/trash/room.ts';
import type { Activity, Failure } from './events.ts';
import type { Run } from './run.ts';
import type { StepRunner } from './step-runner.ts';

/** One operation under way. */
export interface Attempt {
  readonly action: Activity;
  runner?: StepRunner;
  /** Emits `started`, once. An operation that never calls this and succeeds is not shown. */
  begin(): void;
}

/** Emits the events at the start and the end of each operation, and collects the failures. */
export class Reporter {
  readonly failures: Failure[] = [];

  constructor(private readonly run: Run) {}

  /** Runs `work`, and emits `done` or `failed`. Returns whether it succeeded. */
  async report(address: string, action: Activity, work: (attempt: Attempt) => Promise<void>): Promise<boolean> {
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
      const record = runner && run.records.get(runner.record.key);
      const status = record && record.phase !== 'abandoned' && !run.broken ? statusOf(record) : undefined;
      const failure: Failure = {
        type: 'failed',
        address,
        action,
        interrupted: error instanceof Interrupted || undefined,
        step: runner?.step,
        message: messageOf(error),
        remedy: remedyWithTrash(
          { message: messageOf(error), remedy: remedyOf(error) },
          runner?.record.connection,
          run.records,
        ),
        status,
      };
      this.failures.push(failure);
      run.emit(failure);
      return false;
    }
  }
}
