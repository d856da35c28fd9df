import { makePlan, type Plan, type PlanOptions, Session, validate } from '../../engine/plan.ts';
import type { Project } from '../../engine/project.ts';
import { normaliseAddress } from '../../manifest/address.ts';
import type { Snapshot } from '../../state/records.ts';
import type { StateStore } from '../../state/store.ts';
import type { Handler } from '../definitions/command.ts';
import type { Invocation } from '../invocation.ts';
import { openProject } from '../project-access.ts';
import { renderDiagnostics } from '../render/diagnostics.ts';
import { planToJson, renderPlan } from '../render/plan.ts';
import { withLockedState, withStore } from '../state-access.ts';

const DEFAULT_PARALLELISM = 16;

function planOptions({ options }: Invocation, destroy: boolean): PlanOptions {
  const [target, exclude, replace] = [options.target, options.exclude, options.replace].map((list) =>
    list?.map(normaliseAddress),
  );
  return { destroy, keepProtected: options.keepProtected, target, exclude, replace };
}

interface Opened {
  readonly project: Project;
  readonly store: StateStore;
  readonly snapshot: Snapshot;
}

async function withPlan<T>(
  invocation: Invocation,
  { project, store, snapshot }: Opened,
  destroy: boolean,
  work: (plan: Plan, session: Session) => Promise<T>,
): Promise<T> {
  const { err, signal } = invocation;
  const notice = (message: string) => err.line(renderDiagnostics([{ severity: 'notice', message }], err));
  const session = new Session(project, snapshot, { locks: store.locks, signal, notice });
  try {
    const plan = await makePlan(session, planOptions(invocation, destroy));
    if (plan.diagnostics.length > 0) err.line(`${renderDiagnostics(plan.diagnostics, err)}\n`);
    return await work(plan, session);
  } finally {
    await session.close();
  }
}

function isPartial({ diagnostics }: Plan): boolean {
  return diagnostics.some(({ severity }) => severity === 'error');
}

export const plan: Handler = async (invocation) => {
  const { options, out } = invocation;
  const project = await openProject(options);
  return withStore(invocation, async (store) =>
    withPlan(invocation, { project, store, snapshot: await store.read() }, options.destroy === true, async (plan) => {
      if (options.json) out.json(planToJson(plan));
      else if (plan.changes.length > 0 || !isPartial(plan)) out.line(await renderPlan(plan, out));
      if (isPartial(plan)) return 1;
      return options.detailedExitcode && plan.changes.length > 0 ? 2 : 0;
    }),
  );
};

async function converge(invocation: Invocation, command: 'apply' | 'destroy'): Promise<number> {
  const { options, out, err } = invocation;
  const project = await openProject(options);
  // A manifest that cannot be read takes no lock, and so leaves no file.
  if (project.diagnostics.all().length > 0) validate(project);
  const [{ applyPlan }, { confirm }, { displayFor }] = await Promise.all([
    import('../../engine/apply/apply.ts'),
    import('../confirm.ts'),
    import('../render/progress.ts'),
  ]);

  return withLockedState(invocation, command, async (state, store) =>
    withPlan(
      invocation,
      { project, store, snapshot: await state.read() },
      command === 'destroy',
      async (plan, session) => {
        if (isPartial(plan) && plan.changes.length === 0 && !options.json) return 1;
        const reader = options.json ? err : out;
        if (!options.json || !options.autoApprove) reader.line(await renderPlan(plan, reader));
        if (plan.changes.length > 0)
          await confirm(invocation, command === 'destroy' ? 'Delete all this?' : 'Apply these changes?');
        const display = await displayFor(invocation, plan);
        const applying = applyPlan(session, plan, state, {
          parallelism: options.parallelism ?? DEFAULT_PARALLELISM,
          emit: display.show,
        });
        const result = await applying.finally(display.close);
        display.summarise(result);
        return result.result === 'succeeded' ? 0 : 1;
      },
    ),
  );
}

export const apply: Handler = (invocation) => converge(invocation, 'apply');
export const destroy: Handler = (invocation) => converge(invocation, 'destroy');
