/** Applies a plan, and notes in the undo log what it takes to go back. */

import { decodeText } from '../../../manifest/project-files.ts';
import type { LockedState } from '../../../state/store.ts';
import { type ApplyOptions, type ApplyResult, applyPlan } from '../../apply/apply.ts';
import type { Session } from '../../desired/session.ts';
import type { Plan, PlanOptions } from '../../plan/plan.ts';
import type { Recording } from '../../planfile/inputs.ts';
import { holdsCredential, holdsSecret } from '../../planfile/plan-file.ts';
import { type LoggedRun, logCommit, readLog, sameInputs, type UndoLog } from './log.ts';
import { rollBack } from './roll-back.ts';
import { joinTouches, touchesOf } from './touches.ts';
import { WatchedState } from './watched-state.ts';

/** A plan, with what it was made from. */
export interface Planned {
  readonly session: Session;
  readonly plan: Plan;
  readonly options: PlanOptions;
  readonly recording: Recording;
}

/** Whether the inputs that the log is about to get hold a secret, even in a place that this plan did not evaluate. */
export function logsSecret({ session, plan, recording }: Planned): boolean {
  if (plan.keepMs === undefined) return false;
  const inputs = recording.inputs();
  const given = Object.fromEntries([...session.project.variables].map(([name, { value }]) => [name, value]));
  const callsSensitive = inputs.files.some(({ base64 = '' }) =>
    /\bsensitive\s*\(/.test(decodeText(Buffer.from(base64, 'base64')) ?? ''),
  );
  return callsSensitive || holdsCredential(given) || holdsSecret(session, plan, inputs);
}

/** An apply that changes nothing still shows that its inputs are in force. Returns undefined if the log says so already. */
function withInputsInForce(log: UndoLog, run: LoggedRun): UndoLog | undefined {
  const last = log.at(-1);
  if (run.command !== 'apply' || run.applied !== 'all') return undefined;
  if (last?.command !== 'apply') return [...log, run];
  const isKnown = last.applied === 'all' && sameInputs(last.inputs, run.inputs);
  return isKnown
    ? undefined
    : [...log.slice(0, -1), { ...last, inputs: run.inputs, applied: 'all', rolledBack: undefined }];
}

/** A run that carries on an unfinished one is undone together with it. */
function withRun(log: UndoLog, run: LoggedRun, { replace = [] }: PlanOptions): UndoLog {
  const last = log.at(-1);
  const carriesOn = last?.command === run.command && !last.applied && sameInputs(last.inputs, run.inputs);
  if (carriesOn && replace.length === 0)
    return [...log.slice(0, -1), { ...run, touched: joinTouches(last.touched, run.touched) }];
  return run.touched.length > 0 ? [...log, run] : log;
}

export async function applyLogged(planned: Planned, locked: LockedState, given: ApplyOptions): Promise<ApplyResult> {
  const { session, plan, options, recording } = planned;
  const { snapshot, project } = session;
  const { keepMs, destroy, changes } = plan;
  if (keepMs === undefined) {
    // The runs before this one cannot be undone without it.
    if (snapshot.undoLog !== undefined && changes.length > 0) await locked.commit({ undoLog: null });
    return applyPlan(session, plan, locked, given);
  }

  const log = readLog(snapshot);
  const sensitive = logsSecret(planned);
  const touched = touchesOf(plan, snapshot, project.catalog);
  const command = destroy ? 'destroy' : 'apply';
  const begun: LoggedRun = { command, at: Date.now(), keepMs, inputs: recording.inputs(), touched };
  if (touched.length > 0) await locked.commit(logCommit(withRun(log, begun, options), sensitive));

  const state = new WatchedState(locked, snapshot);
  const reached = new Set<string>();
  const emit: ApplyOptions['emit'] = (event) => {
    if (event.type === 'done') reached.add(event.address);
    given.emit(event);
  };
  const applied = await applyPlan(session, plan, state, { ...given, emit });
  const isSelective = [options.target, options.exclude].some((scopes) => scopes?.length);
  const ended: LoggedRun = {
    ...begun,
    inputs: recording.inputs(),
    applied: applied.result === 'succeeded' ? (isSelective ? 'part' : 'all') : undefined,
    touched: touched.filter(({ address }) => reached.has(address) || state.hasChanged(address)),
  };
  if (touched.length === 0) {
    const next = withInputsInForce(log, ended);
    if (next) await state.commit({ ...logCommit(next, sensitive), result: applied.result });
    return applied;
  }

  let next = withRun(log, ended, options);
  let result = applied;
  if (next !== log) {
    const back = await rollBack({ session, plan, source: recording.source, state, log: next }, applied, given);
    const run = next.at(-1) as LoggedRun;
    const left = run.touched.filter(({ address }) => !back.putBack.has(address));
    next = [...next.slice(0, -1), { ...run, touched: left, rolledBack: left.length === 0 || undefined }];
    result = back.result;
  }
  await state.commit({ ...logCommit(next, logsSecret(planned)), result: result.result });
  return result;
}
