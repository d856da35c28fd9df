/** Starts, stops or restarts one machine, with the kind's own `update`, so that the platform's rules for that hold. */

import type { Observation } from '../../../sdk/index.ts';
import { isDefinite, UserError } from '../../../util/errors.ts';
import type { JsonObject } from '../../../util/json.ts';
import type { Semaphore } from '../../../util/semaphore.ts';
import type { PowerCommand } from '../../apply/events.ts';
import { runReady, waitsFor } from '../../apply/ready.ts';
import type { StepRunner } from '../../apply/step-runner.ts';
import { specAsSeen } from '../../desired/compare.ts';
import { withObservation } from '../../records/reconcile-records.ts';
import { DeclaredMachines } from './declared.ts';

/** `isDeclaredOff` says that the manifest has `running: false`. */
export async function switchPower(
  runner: StepRunner,
  command: PowerCommand,
  seen: Observation,
  isDeclaredOff: boolean,
) {
  const { stopped, spec: applied, phase, intent } = runner.record;
  const running = command !== 'stop';
  // A guest whose shutdown was interrupted may still obey, after a start has found it running.
  const restartDue =
    command === 'restart' || (running && !!intent && intent.step === runner.kind.machine?.shutdownStep);
  const spec = { ...specAsSeen(runner.kind, runner.record, seen), running } as JsonObject;
  // This is committed with the first step, so that the next apply finishes a command that was killed.
  runner.stage({
    ...withObservation(runner.record, seen),
    stopped: !running || undefined,
    spec: { ...applied, running: running && !isDeclaredOff },
    ...(running && waitsFor(runner.kind, spec) && { phase: 'unready' }),
  });
  const changes = [{ path: ['running'], effect: running ? ('live' as const) : ('restart' as const) }];
  try {
    await runner.perform(
      'update',
      () => ({
        id: seen.id,
        spec,
        // A paused machine may read as stopped, and would then be left paused.
        seen: running ? seen : { ...seen, values: { ...seen.values, running: true } },
        changes,
        changed: (...fields: (string | number)[]) => fields.includes('running'),
        formerSpecs: [spec],
        restartDue,
        usersToRestart: [],
      }),
      (context) => runner.kind.write.update?.(context),
    );
  } catch (error) {
    const didNothing = isDefinite(error) && !runner.hasFinishedStep && !runner.run.broken;
    if (didNothing) await runner.save({ stopped, spec: applied, phase });
    throw error;
  }
  const after = await runner.observeAfterChange();
  // After a shutdown, no restart is owed for a change to a shared object, such as a profile.
  const isFresh = runner.hasFinishedStep && (restartDue || !running);
  await runner.save({
    ...withObservation(runner.record, after),
    intent: undefined,
    ...(isFresh && { startedWith: undefined }),
  });
  if (!running && after.power === 'running') throw new UserError('it is running again', 'Something else starts it.');
}

/**
 * Waits for what `wait_for` named at the last apply. No provision step runs, since no plan has shown it: if one may be
 * due, the machine stays unready. Returns whether it is ready.
 */
export async function awaitReady(
  runner: StepRunner,
  ssh: unknown,
  wasReady: boolean,
  slots: Semaphore,
): Promise<boolean> {
  const { kind, run } = runner;
  const { provision, ...applied } = runner.record.spec;
  const spec = { ...applied, running: true };
  const withSelf = async () => {
    const desired = new DeclaredMachines(run.session, run.records).describe(runner.record, ['wait_for'], true);
    return { ...spec, wait_for: desired?.spec.wait_for };
  };
  if (waitsFor(kind, spec)) await runReady(runner, { ...spec, ssh }, slots, withSelf);
  const isReady = wasReady || !Array.isArray(provision) || provision.length === 0;
  const seen = await runner.observeAfterChange();
  await runner.save({
    ...withObservation(runner.record, seen),
    ...(isReady && { phase: 'ready', everReady: true, readyFailed: undefined }),
  });
  return isReady;
}
