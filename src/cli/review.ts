/** How a command shows its plan, asks, and reports its progress. */
import { type ApplyRequest, type ApplyResult, isPartial } from '../engine/index.ts';
import { confirm } from './confirm.ts';
import type { Invocation } from './invocation.ts';
import { reportDiagnostics } from './render/diagnostics.ts';
import { type PlanView, renderPlan, warnIfPartial } from './render/plan.ts';
import { showingProgress, type Work } from './render/progress.ts';

export interface Wording {
  readonly question?: string;
  /** In place of the summary of a plan with no changes. */
  readonly ifEmpty?: string;
  readonly work?: Work;
}

/** With --json, standard output is for events, and the plan is shown only to somebody who must approve it. */
export async function showForReview({ options, out, err }: Invocation, view: PlanView): Promise<void> {
  const reader = options.json ? err : out;
  if (!options.json || !options.autoApprove) reader.line(await renderPlan(view, reader));
}

export function requestFor(invocation: Invocation, wording: Wording = {}): ApplyRequest {
  const { options, err } = invocation;
  const { question = 'Apply these changes?', ifEmpty, work = 'plan' } = wording;
  return {
    deny: options.deny,
    allow: options.allow,
    parallelism: options.parallelism,
    async show(plan) {
      reportDiagnostics(err, plan.diagnostics);
      // With errors and no changes there is nothing to show.
      if (isPartial(plan) && plan.changes.length === 0) return;
      await showForReview(invocation, { ...plan, ifEmpty });
      warnIfPartial(err, plan);
    },
    confirm: () => confirm(invocation, question),
    withProgress: (plan, run) => showingProgress(invocation, plan.changes.length > 0 ? work : 'nothing', run),
  };
}

export const exitStatusOf = ({ result }: ApplyResult) => (result === 'succeeded' ? 0 : 1);
