import { type ActionContext, checkDrift, isPartial, planProject } from '../../engine/index.ts';
import { describeHolder } from '../../state/store.ts';
import { UserError } from '../../util/errors.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext, planOptions } from '../engine-inputs.ts';
import type { Invocation } from '../invocation.ts';
import { reportDiagnostics } from '../render/diagnostics.ts';
import { hasWork, type PlanReport, planToJson, renderPlan, warnIfPartial } from '../render/plan.ts';
import { withStore } from '../state-access.ts';

interface PlanFlags {
  readonly out?: string;
  readonly markdown?: boolean;
  readonly drift?: boolean;
  readonly strict?: boolean;
}

/** A plan takes no lock, so this context warns if another run holds it. */
function contextFor(invocation: Invocation): ActionContext {
  const { err } = invocation;
  return {
    ...actionContext(invocation),
    withStore: (work) =>
      withStore(invocation, async (store) => {
        const holder = await store.holder();
        if (holder)
          err.prose(`The state is in use by ${describeHolder(holder)}, so this may show its unfinished work.`);
        return work(store);
      }),
  };
}

async function show({ options, out, err }: Invocation<PlanFlags>, report: PlanReport): Promise<void> {
  reportDiagnostics(err, report.diagnostics);
  if (options.json) out.json(planToJson(report));
  else if (options.markdown) out.line(await (await import('../render/markdown.ts')).renderMarkdown(report));
  else if (report.changes.length > 0 || !isPartial(report)) out.line(await renderPlan(report, out));
  warnIfPartial(err, report);
}

async function showDrift(invocation: Invocation<PlanFlags>): Promise<PlanReport> {
  const { options } = invocation;
  const drift = await checkDrift(contextFor(invocation), {
    ...planOptions(options, { destroy: false }),
    strict: options.strict,
  });
  await show(invocation, { ...drift, drift: true });
  return drift;
}

async function showPlan(invocation: Invocation<PlanFlags>): Promise<PlanReport> {
  const { options, err } = invocation;
  const planned = await planProject(contextFor(invocation), {
    options: planOptions(options, { destroy: options.destroy === true }),
    deny: options.deny,
    allow: options.allow,
    render: async (report) => (await import('./show-plan.ts')).renderForShow(report),
    out: options.out,
    show: (report) => show(invocation, report),
  });
  if (options.out !== undefined) err.prose(`\nSaved. "vmctl apply ${options.out}" does exactly this.`);
  return planned;
}

export const plan: Handler<PlanFlags> = async (invocation) => {
  const { options } = invocation;
  if (options.strict && !options.drift)
    throw new UserError('--strict needs --drift', 'Run "vmctl plan --drift --strict".');
  const report = await (options.drift ? showDrift(invocation) : showPlan(invocation));
  if (isPartial(report)) return 1;
  return options.detailedExitcode && hasWork(report) ? 2 : 0;
};
