import type { LockedState } from '../../state/store.ts';
import type { ApplyOptions, ApplyResult } from '../apply/apply.ts';
import type { ApplyEvent } from '../apply/events.ts';
import { loadProject } from '../desired/project.ts';
import type { Session } from '../desired/session.ts';
import { makePlan, type Plan, type PlanOptions } from '../plan/plan.ts';
import { storesSecret } from '../plan/secrets.ts';
import { record } from '../planfile/inputs.ts';
import { type ActionContext, withLockedSession } from './context.ts';
import { refuseDenied } from './deny.ts';
import { isPartial } from './plan.ts';
import { applyLogged, logsSecret, type Planned } from './undo/logged-apply.ts';

export const DEFAULT_PARALLELISM = 16;

/** The callbacks are called in the order of their declaration, with the state locked. */
export interface ApplyRequest extends Partial<Omit<ApplyOptions, 'emit'>> {
  show(plan: Plan): Promise<void>;
  /** Throws unless the user approves. Is not called for a plan with no changes. */
  confirm(plan: Plan): Promise<void>;
  /** Calls `run`, which applies the plan, and displays its events. */
  withProgress(plan: Plan, run: (emit: (event: ApplyEvent) => void) => Promise<ApplyResult>): Promise<ApplyResult>;
}

export async function reviewAndApply(
  session: Session,
  plan: Plan,
  state: LockedState,
  request: ApplyRequest,
  apply: (options: ApplyOptions) => Promise<ApplyResult>,
): Promise<ApplyResult> {
  await request.show(plan);
  // Errors, such as an unreachable host, left nothing to do. The run fails without a call or a commit.
  if (isPartial(plan) && plan.changes.length === 0) {
    const { outputs } = session.snapshot;
    return request.withProgress(plan, async () => ({
      result: 'failed',
      done: {},
      failures: [],
      skipped: 0,
      outputs,
      diagnostics: [],
    }));
  }
  refuseDenied(plan.changes, request.deny, request.allow);
  // Fail for a missing key now, and not after a secret has been created that cannot be stored.
  if (storesSecret(plan)) state.expectSecrets();
  if (plan.changes.length > 0) await request.confirm(plan);
  const { parallelism = DEFAULT_PARALLELISM, deny, allow, rescue } = request;
  return request.withProgress(plan, (emit) => apply({ parallelism, deny, allow, rescue, emit }));
}

/** For a plan that was made from manifests, and that can therefore be undone. */
export function reviewAndApplyLogged(
  planned: Planned,
  state: LockedState,
  request: ApplyRequest,
): Promise<ApplyResult> {
  if (logsSecret(planned)) state.expectSecrets();
  return reviewAndApply(planned.session, planned.plan, state, request, (options) =>
    applyLogged(planned, state, options),
  );
}

/** Plans and applies under one lock. */
export async function applyProject(
  context: ActionContext,
  options: PlanOptions,
  request: ApplyRequest,
): Promise<ApplyResult> {
  const command = options.destroy ? 'destroy' : 'apply';
  const recording = record(context.projectSource());
  return withLockedSession(
    context,
    await loadProject(recording.source, context.drivers),
    command,
    async (session, state) =>
      reviewAndApplyLogged({ session, plan: await makePlan(session, options), options, recording }, state, request),
  );
}
