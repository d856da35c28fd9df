import type { Project } from '../../engine/desired/project.ts';
import type { Session } from '../../engine/desired/session.ts';
import { makePlan, type Plan, validate } from '../../engine/plan/plan.ts';
import { storesSecret } from '../../engine/plan/secrets.ts';
import type { LockedState } from '../../state/store.ts';
import type { Handler } from '../definitions/command.ts';
import type { Invocation } from '../invocation.ts';
import { isPartial, planOptions, refuseDenied, reportDiagnostics, warnIfPartial, withSession } from '../planning.ts';
import { openProject } from '../project-access.ts';
import { renderPlan } from '../render/plan.ts';
import { withLockedState } from '../state-access.ts';

const DEFAULT_PARALLELISM = 16;

/** Shows the plan, asks for approval unless it has been given, and carries it out. */
export async function carryOut(invocation: Invocation, session: Session, plan: Plan, state: LockedState) {
  const { options, out, err, signal } = invocation;
  const [{ applyPlan }, { confirm }, { displayFor }] = await Promise.all([
    import('../../engine/apply/apply.ts'),
    import('../confirm.ts'),
    import('../render/progress.ts'),
  ]);
  reportDiagnostics(invocation, plan.diagnostics);
  if (isPartial(plan) && plan.changes.length === 0 && !options.json) return 1;
  const reader = options.json ? err : out;
  if (!options.json || !options.autoApprove) reader.line(await renderPlan(plan, reader));
  warnIfPartial(invocation, plan);
  refuseDenied(options, plan.changes);
  if (storesSecret(plan)) state.expectSecrets();
  if (plan.changes.length > 0) await confirm(invocation, plan.destroy ? 'Delete all this?' : 'Apply these changes?');
  const display = await displayFor(invocation, plan);
  const parallelism = options.parallelism ?? DEFAULT_PARALLELISM;
  const sayStopping = () =>
    err.prose('\nStopping once the running steps are recorded. Interrupt again to exit at once.');
  signal.addEventListener('abort', sayStopping);
  const result = await applyPlan(session, plan, state, { parallelism, emit: display.show }).finally(display.close);
  signal.removeEventListener('abort', sayStopping);
  display.summarise(result);
  return result.result === 'succeeded' ? 0 : 1;
}

/** Runs `work` on the state as it is under its lock. */
export function withLockedSession<T>(
  invocation: Invocation,
  project: Project,
  command: string,
  work: (session: Session, state: LockedState) => Promise<T>,
): Promise<T> {
  // A manifest that cannot be read takes no lock, and so leaves no file.
  if (project.diagnostics.all().length > 0) validate(project);
  return withLockedState(invocation, command, async (state, store) =>
    withSession(invocation, { project, store, snapshot: await state.read() }, (session) => work(session, state)),
  );
}

async function converge(invocation: Invocation, command: 'apply' | 'destroy'): Promise<number> {
  const options = planOptions(invocation.options, command === 'destroy');
  return withLockedSession(invocation, await openProject(invocation.options), command, async (session, state) =>
    carryOut(invocation, session, await makePlan(session, options), state),
  );
}

export const apply: Handler = async (invocation, file) =>
  file === undefined ? converge(invocation, 'apply') : (await import('./apply-saved.ts')).applySaved(invocation, file);

export const destroy: Handler = (invocation) => converge(invocation, 'destroy');
