import { applyProject, applySavedPlan, openSavedPlan } from '../../engine/index.ts';
import { UserError } from '../../util/errors.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext, planOptions } from '../engine-inputs.ts';
import type { Invocation } from '../invocation.ts';
import { reportDiagnostics } from '../render/diagnostics.ts';
import { exitStatusOf, requestFor } from '../review.ts';

/** The flags that change what is planned, by their name in `Options`. */
const PLANNING_FLAGS = {
  var: 'var',
  varFile: 'var-file',
  target: 'target',
  exclude: 'exclude',
  replace: 'replace',
  restore: 'restore',
};

async function applyManifests(invocation: Invocation, mode: { destroy: boolean }): Promise<number> {
  const options = planOptions(invocation.options, mode);
  const question = mode.destroy ? 'Delete all this?' : undefined;
  return exitStatusOf(await applyProject(actionContext(invocation), options, requestFor(invocation, { question })));
}

async function applyFile(given: Invocation, file: string): Promise<number> {
  const [, flag] = Object.entries(PLANNING_FLAGS).find(([name]) => name in given.options) ?? [];
  if (flag) throw new UserError(`--${flag} cannot change a saved plan`, 'Give it to "vmctl plan --out" instead.');
  const saved = openSavedPlan(file, given.options.stack);
  // A saved plan counts as approved, so --json does not print it again for review.
  const invocation = {
    ...given,
    options: { ...given.options, stack: saved.plan.stack, project: saved.plan.project ?? '', autoApprove: true },
  };
  const result = await applySavedPlan(actionContext(invocation), saved, {
    ...requestFor(invocation),
    warn: (warning) => reportDiagnostics(invocation.err, [warning]),
  });
  return exitStatusOf(result);
}

export const apply: Handler = (invocation, file) =>
  file === undefined ? applyManifests(invocation, { destroy: false }) : applyFile(invocation, file);

export const destroy: Handler = (invocation) => applyManifests(invocation, { destroy: true });
