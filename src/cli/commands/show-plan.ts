/** `vmctl show PLANFILE`. */
import { openSavedPlan, remakeSavedPlan } from '../../engine/index.ts';
import { redact, redactJson } from '../../model/redaction.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';
import { renderDiagnostics } from '../render/diagnostics.ts';
import { renderMarkdown } from '../render/markdown.ts';
import { PLAIN } from '../render/output.ts';
import { type PlanReport, planToJson, renderPlan } from '../render/plan.ts';

/** Only the run that makes a plan knows all its secrets, so the plan is saved with its masked text. */
export async function renderForShow(report: PlanReport) {
  return {
    text: redact(await renderPlan(report, PLAIN)),
    warnings: redact(renderDiagnostics(report.diagnostics, PLAIN)),
    markdown: redact(await renderMarkdown(report)),
    json: redactJson(planToJson(report)),
  };
}

export const show: Handler<{ readonly markdown?: boolean }> = async (invocation, file = '') => {
  const { options, out, err } = invocation;
  const { plan } = openSavedPlan(file, options.stack);
  const context = actionContext({
    ...invocation,
    options: { ...options, stack: plan.stack, project: plan.project ?? '' },
  });
  const { text, warnings, markdown, json } = plan.shown ?? (await renderForShow(await remakeSavedPlan(context, plan)));
  if (warnings) err.prose(`${warnings}\n`);
  if (options.json) out.json(json);
  else out.line(options.markdown ? markdown : text);
  return 0;
};
