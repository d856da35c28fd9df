/** `vmctl start`, `stop` and `restart`. They hold the lock, and journal their steps as an apply does. */
import { Diagnostics } from '../../../model/diagnostic.ts';
import type { StoredObject } from '../../../state/records.ts';
import { UserError } from '../../../util/errors.ts';
import { Semaphore } from '../../../util/semaphore.ts';
import type { ApplyResult } from '../../apply/apply.ts';
import type { Activity, ApplyEvent, PowerCommand } from '../../apply/events.ts';
import { waitsFor } from '../../apply/ready.ts';
import { type Attempt, Reporter } from '../../apply/reporter.ts';
import { Run } from '../../apply/run.ts';
import { schedule } from '../../apply/schedule.ts';
import { StepRunner } from '../../apply/step-runner.ts';
import type { Desired } from '../../desired/desired.ts';
import type { Session } from '../../desired/session.ts';
import { RecordIndex } from '../../records/record-index.ts';
import { DEFAULT_PARALLELISM } from '../apply.ts';
import { type ActionContext, openProject, withLockedSession } from '../context.ts';
import { findOnHost } from './access.ts';
import { DeclaredMachines } from './declared.ts';
import { awaitReady, switchPower } from './power-change.ts';
import { powerOrder } from './power-order.ts';
import { currentMachines } from './select.ts';

export interface PowerRequest {
  readonly command: PowerCommand;
  /** If it is empty, all machines are meant. */
  readonly addresses: readonly string[];
  readonly parallelism?: number;
  /** Calls `run`, and displays its events. */
  withProgress(run: (emit: (event: ApplyEvent) => void) => Promise<ApplyResult>): Promise<ApplyResult>;
}

interface Target {
  readonly record: StoredObject;
  /** Absent if the manifest no longer has it. */
  readonly desired?: Desired;
}

const APPLY_FIRST = 'Run "vmctl apply" first.';

export function refuseUnfinished(
  { address, phase, deleting, unfinished, awaitsTakeover, handOver }: StoredObject,
  diagnostics: Diagnostics,
): void {
  const work =
    phase === 'creating' ? 'create' : deleting ? 'delete' : awaitsTakeover ? 'move' : unfinished && 'last update';
  if (handOver)
    diagnostics.error(
      'its move to another stack was interrupted',
      undefined,
      `Finish that with "vmctl ${handOver}".`,
      address,
    );
  if (work) diagnostics.error(`its ${work} has not finished`, undefined, APPLY_FIRST, address);
}

/** Checks all the machines before the first is touched. */
function targetsOf(
  session: Session,
  declared: DeclaredMachines,
  records: readonly StoredObject[],
  command: PowerCommand,
): Target[] {
  const diagnostics = new Diagnostics();
  const targets = records.map((record) => {
    const { address, kind, spec } = record;
    const waits = command !== 'stop' && waitsFor(session.project.catalog.kind(kind), { ...spec, running: true });
    const desired = declared.describe(record, waits ? ['ssh', 'wait_for'] : []);
    refuseUnfinished(record, diagnostics);
    for (const why of command === 'stop' && desired ? declared.objectionsTo(desired, { running: false }) : [])
      diagnostics.error(`it cannot stay stopped: ${why}`, desired?.placeOf([]), 'Change that, and apply.', address);
    return { record, desired };
  });
  diagnostics.throwIfFailed();
  return targets;
}

class PowerRun {
  readonly reporter: Reporter;
  readonly finished = new Set<string>();
  private readonly slots: Semaphore;

  constructor(
    private readonly run: Run,
    private readonly command: PowerCommand,
    parallelism: number,
  ) {
    this.reporter = new Reporter(run);
    this.slots = new Semaphore(parallelism);
  }

  async execute(target: Target): Promise<boolean> {
    const { key, address } = target.record;
    const succeeded = await this.reporter.report(address, this.command, (attempt) => this.change(target, attempt));
    if (succeeded) this.finished.add(key);
    return succeeded;
  }

  private async change({ record: stored, desired }: Target, attempt: Attempt): Promise<void> {
    const { run, command, slots } = this;
    const { notice } = run.session.hosts.environment;
    const isDeclaredOff = desired?.spec.running === false;
    const runner = await slots.run(async () => {
      run.signal.throwIfAborted();
      attempt.begin();
      const [record, seen] = await findOnHost(
        run.session,
        run.session.project.catalog.upgrade(run.records.get(stored.key) ?? stored),
      );
      if (seen.unfinished && !seen.unfinished.usable) throw new UserError(seen.unfinished.reason, APPLY_FIRST);
      run.records.put(record);
      const kind = run.session.project.catalog.kind(record.kind);
      attempt.runner = new StepRunner(run, kind, record, command, desired?.timeouts ?? {});
      // Unfinished work is left to an apply, whose plan shows it.
      await switchPower(attempt.runner, command, { ...seen, unfinished: undefined }, isDeclaredOff);
      return attempt.runner;
    });
    if (command === 'stop') return;
    const { address, phase } = stored;
    if (isDeclaredOff) notice(`${address} has "running: false", so the next apply stops it again.`);
    if (!(await awaitReady(runner, desired?.spec.ssh, phase === 'ready', slots)))
      notice(`${address} may have provision steps to run. "vmctl apply" runs them.`);
  }
}

/** Checks the machines, and returns a function that switches them. It leaves the run's result uncommitted. */
export function planPower(
  session: Session,
  records: RecordIndex,
  selected: readonly StoredObject[],
  command: PowerCommand,
): (run: Run, parallelism: number) => Promise<ApplyResult> {
  const declared = new DeclaredMachines(session, records);
  const targets = new Map(targetsOf(session, declared, selected, command).map((one) => [one.record.key, one]));
  const waits = powerOrder(command, records, selected, (record) => declared.rollingOf(record));
  return async (run, parallelism) => {
    const power = new PowerRun(run, command, parallelism);
    await schedule(
      [...waits.keys()],
      (key) => waits.get(key) ?? [],
      async (key) => !targets.has(key) || power.execute(targets.get(key) as Target),
    );
    return resultOf(run, command, selected, power);
  };
}

/** Emits `skipped` for each of `selected` that neither finished nor failed. */
export function resultOf(
  run: Run,
  action: Activity,
  selected: readonly StoredObject[],
  { reporter: { failures }, finished }: Pick<PowerRun, 'reporter' | 'finished'>,
): ApplyResult {
  if (run.broken) throw run.broken;
  const failed = new Set(failures.map(({ address }) => address));
  const skipped = selected.filter(({ key, address }) => !finished.has(key) && !failed.has(address));
  for (const { address } of skipped) run.emit({ type: 'skipped', address, action });
  const { size } = finished;
  const result = run.signal.aborted ? 'interrupted' : size < selected.length ? 'failed' : 'succeeded';
  const done = size > 0 ? { [action]: size } : {};
  return { result, done, failures, skipped: skipped.length, outputs: {}, diagnostics: [] };
}

export async function changePower(context: ActionContext, request: PowerRequest): Promise<ApplyResult> {
  const { command, addresses, parallelism = DEFAULT_PARALLELISM } = request;
  const label = `${command} ${addresses.join(' ') || '--all'}`;
  return withLockedSession(context, await openProject(context), label, async (session, state) => {
    const named = await currentMachines(session, addresses);
    // A stop lasts until a start, so a restart of a group leaves its stopped members off.
    const leftOff = named.filter(({ spec }) => command === 'restart' && spec.running === false);
    for (const { address } of leftOff) context.notice(`${address} is meant to be off, so it is not restarted.`);
    const selected = named.filter((record) => !leftOff.includes(record));
    const records = new RecordIndex(session.snapshot.objects);
    const switchAll = planPower(session, records, selected, command);

    return request.withProgress(async (emit) => {
      const run = new Run(session, records, state, emit);
      const applied = await switchAll(run, parallelism);
      if (run.written) await run.commit({ result: applied.result });
      return applied;
    });
  });
}
