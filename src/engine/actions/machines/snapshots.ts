/** `vmctl snapshot create`, `revert` and `delete`. They hold the lock, and journal their steps as an apply does. */
import type { Diagnostic } from '../../../model/diagnostic.ts';
import type { SnapshotAction } from '../../../sdk/index.ts';
import { Semaphore } from '../../../util/semaphore.ts';
import type { ApplyResult } from '../../apply/apply.ts';
import { rewriteMark } from '../../apply/mark.ts';
import { Reporter } from '../../apply/reporter.ts';
import { Run } from '../../apply/run.ts';
import { StepRunner } from '../../apply/step-runner.ts';
import type { Change } from '../../plan/changes.ts';
import { withObservation } from '../../records/reconcile-records.ts';
import { RecordIndex } from '../../records/record-index.ts';
import { DEFAULT_PARALLELISM } from '../apply.ts';
import { type ActionContext, openProject, withLockedSession } from '../context.ts';
import { type PowerRequest, planPower, resultOf } from './power.ts';
import {
  checkSnapshotName,
  planSnapshots,
  runsAfterRevert,
  type SnapshotTarget,
  snapshotChange,
} from './snapshot-plan.ts';

export interface SnapshotRequest extends Omit<PowerRequest, 'command'> {
  readonly action: SnapshotAction;
  readonly name: string;
  warn(warnings: readonly Diagnostic[]): void;
  /** Shows what a revert or a delete would lose. Throws unless the user approves. */
  confirm(changes: readonly Change[]): Promise<void>;
}

const ACTIVITIES = { create: 'snapshot', revert: 'revert', delete: 'delete' } as const;

async function changeOne(runner: StepRunner, { seen }: SnapshotTarget, { action, name }: SnapshotRequest) {
  const { kind, record, run } = runner;
  await runner.observeIfStillOurs();
  // The snapshot may be older than the mark, as after an import. Another state's mark in it is then no takeover.
  if (action === 'revert') runner.stage({ markedAddress: '' });
  await runner.perform(
    'update',
    () => ({ id: seen.id, spec: record.spec }),
    async (context) => {
      if (action === 'create') {
        const taken = await kind.snapshots?.create(context, name);
        if (seen.power === 'running' && !taken?.quiesced)
          run.session.hosts.environment.notice(
            `No guest agent confirmed a freeze of ${record.address}, so its snapshot may be as after a power cut.`,
          );
        return;
      }
      if (action === 'revert' && seen.power !== 'stopped') {
        const machine = await kind.machine?.open(context, { ...context.object, id: seen.id });
        await context.step(
          'power off',
          async () => machine?.power.powerOff(),
          machine?.power.traits?.locks?.('powerOff'),
        );
      }
      await kind.snapshots?.[action](context, name);
    },
  );
  await rewriteMark(runner);
  await runner.save({ ...withObservation(runner.record, await runner.observeAfterChange()), intent: undefined });
}

async function changeAll(run: Run, targets: readonly SnapshotTarget[], request: SnapshotRequest) {
  const activity = ACTIVITIES[request.action];
  const [reporter, finished] = [new Reporter(run), new Set<string>()];
  const slots = new Semaphore(request.parallelism ?? DEFAULT_PARALLELISM);
  const change = (target: SnapshotTarget) =>
    reporter.report(target.record.address, activity, async (attempt) => {
      const { record } = target;
      run.signal.throwIfAborted();
      attempt.begin();
      run.records.put(record);
      attempt.runner = new StepRunner(run, run.session.project.catalog.kind(record.kind), record, activity, {});
      await changeOne(attempt.runner, target, request);
      finished.add(record.key);
    });
  await Promise.all(targets.map((target) => slots.run(() => change(target))));
  const selected = targets.map(({ record }) => record);
  return resultOf(run, activity, selected, { reporter, finished });
}

export async function changeSnapshots(context: ActionContext, request: SnapshotRequest): Promise<ApplyResult> {
  const { action, name, addresses, parallelism = DEFAULT_PARALLELISM } = request;
  if (action === 'create') checkSnapshotName(name);
  const label = ['snapshot', action, name, ...addresses].join(' ');
  return withLockedSession(context, await openProject(context), label, async (session, state) => {
    const { targets, warnings } = await planSnapshots(session, request);
    const records = new RecordIndex(session.snapshot.objects);
    const toStart = action === 'revert' ? targets.filter(runsAfterRevert).map(({ record }) => record) : [];
    const startAll = planPower(session, records, toStart, 'start');
    const caveats = (action === 'create' ? targets : []).flatMap(({ record: { address }, caveats = [] }) =>
      caveats.map((message): Diagnostic => ({ severity: 'warning', address, message })),
    );
    request.warn([...warnings, ...caveats]);
    if (action !== 'create') await request.confirm(targets.map((target) => snapshotChange(target, action, name)));

    return request.withProgress(async (emit) => {
      const run = new Run(session, records, state, emit);
      let applied = await changeAll(run, targets, request);
      // No machine starts before all have gone back, or it would work with the newer data of another.
      if (toStart.length > 0 && applied.result === 'succeeded') {
        session.hosts.forgetReads();
        const started = await startAll(run, parallelism);
        applied = { ...started, done: { ...applied.done, ...started.done } };
      }
      if (run.written) await run.commit({ result: applied.result });
      return applied;
    });
  });
}
