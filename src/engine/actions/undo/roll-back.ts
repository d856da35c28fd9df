/** `lifecycle.on_unready: undo`: puts back the instances of a resource, if one of them does not come up. */
import { isWithin } from '../../../model/address.ts';
import { type Diagnostic, DiagnosticsError, toDiagnostic } from '../../../model/diagnostic.ts';
import type { StoredObject } from '../../../state/records.ts';
import { UserError } from '../../../util/errors.ts';
import { type ApplyOptions, type ApplyResult, applyPlan } from '../../apply/apply.ts';
import type { Activity } from '../../apply/events.ts';
import { declarationOf } from '../../desired/addresses.ts';
import type { Plan } from '../../plan/plan.ts';
import { nameSome } from '../../plan/trash/expiry.ts';
import { type LoggedRun, stagesOf, type UndoLog } from './log.ts';
import { type UndoSetting, withUndoPlan } from './plan-undo.ts';
import type { WatchedState } from './watched-state.ts';

export interface FailedRun extends Omit<UndoSetting, 'snapshot'> {
  readonly plan: Plan;
  readonly state: WatchedState;
  /** It ends with this run. */
  readonly log: UndoLog;
}

function joined(failed: ApplyResult, back: ApplyResult, putBack: ReadonlySet<string>): ApplyResult {
  const done = { ...failed.done };
  for (const [activity, count] of Object.entries(back.done) as [Activity, number][])
    done[activity] = (done[activity] ?? 0) + count;
  // The status of a machine that has been put back no longer says what the next apply does.
  const causes = failed.failures.map((one) => (putBack.has(one.address) ? { ...one, status: undefined } : one));
  return {
    ...failed,
    result: back.result === 'interrupted' ? back.result : 'failed',
    done,
    failures: [...causes, ...back.failures],
    machines: failed.machines?.filter(({ address }) => !putBack.has(address)),
    outputs: back.outputs,
    diagnostics: [...failed.diagnostics, ...back.diagnostics],
  };
}

/** Returns the result of the whole run, and the addresses at which nothing is left of it. */
export async function rollBack(
  { plan, state, log, ...setting }: FailedRun,
  applied: ApplyResult,
  options: ApplyOptions,
): Promise<{ result: ApplyResult; putBack: ReadonlySet<string> }> {
  const asksForIt = (address: string) => plan.decisions.get(address)?.desired.lifecycle.on_unready === 'undo';
  // A machine that could not be probed from here may be well, and the old one could not be probed either.
  const isUnprobed = (record: StoredObject | undefined) =>
    record?.phase === 'unready' && !record.readyFailed && !record.unfinished;
  const failed = applied.failures
    .filter(({ address }) => asksForIt(address) && !isUnprobed(state.records.current(address)))
    .map(({ address }) => declarationOf(plan.decisions.get(address)?.desired.owner ?? address));
  const run = log.at(-1) as LoggedRun;
  const touched = run.touched.filter(({ address }) => failed.some((scope) => isWithin(declarationOf(address), scope)));
  const putBack = new Set<string>();
  if (touched.length === 0 || applied.result === 'interrupted') return { result: applied, putBack };

  const names = nameSome(failed);
  const notes: Diagnostic[] = [];
  let result = applied;
  setting.environment.notice(`${names} has "on_unready: undo", so what this run changed of it is put back.`);
  try {
    for (const stage of stagesOf(log, touched)) {
      await withUndoPlan({ ...setting, snapshot: await state.read() }, run, stage, async (undo) => {
        notes.push(...undo.plan.diagnostics.filter(({ severity }) => severity !== 'notice'));
        const back = await applyPlan(undo.session, undo.plan, state, { ...options, deny: [] });
        const restored = undo.plan.changes.filter(({ action }) => action === 'restore');
        if (back.result === 'succeeded')
          for (const { address } of [...stage.touched, ...restored]) putBack.add(address);
        result = joined(result, back, putBack);
      });
    }
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    notes.push(...(error instanceof DiagnosticsError ? error.diagnostics : [toDiagnostic(error)]));
  }
  notes.push(
    touched.every(({ address }) => putBack.has(address))
      ? { severity: 'notice', message: `${names} is as it was before this run` }
      : { severity: 'error', message: `${names} is not yet put back`, remedy: '"vmctl undo" takes the run back.' },
  );
  return { result: { ...result, diagnostics: [...result.diagnostics, ...notes] }, putBack };
}
