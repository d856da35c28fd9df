/** `vmctl apply PLANFILE`. */

import { readFileSync } from 'node:fs';
import type { Diagnostic } from '../../model/diagnostic.ts';
import { passphraseOf } from '../../state/secrets/passphrase.ts';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import type { ApplyResult } from '../apply/apply.ts';
import { loadProject, withPolicies } from '../desired/project.ts';
import type { Plan } from '../plan/plan.ts';
import { record, replay } from '../planfile/inputs.ts';
import { readPlanFile, remakePlan, type SavedPlan } from '../planfile/plan-file.ts';
import { type ApplyRequest, reviewAndApplyLogged } from './apply.ts';
import { type ActionContext, withLockedSession, withSession } from './context.ts';

export interface SavedPlanFile {
  readonly path: string;
  readonly plan: SavedPlan;
  readonly sealed: boolean;
}

/** A saved plan needs no confirmation, because it was approved when it was reviewed. */
export interface ApplySavedRequest extends Omit<ApplyRequest, 'confirm'> {
  warn(warning: Diagnostic): void;
}

function readText(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    const why = { ENOENT: 'there is no such file', EISDIR: 'it is a folder' }[codeOf(error) ?? ''] ?? messageOf(error);
    const remedy = 'Name a file from "vmctl plan --out FILE". To apply the manifests in a folder, use -C.';
    throw new UserError(`cannot read the saved plan ${path}: ${why}`, remedy);
  }
}

/** `stack` is the one that the user named. It must be the plan's own, or the default. */
export function openSavedPlan(path: string, stack: string): SavedPlanFile {
  const { sealed, ...plan } = readPlanFile(readText(path), path, passphraseOf());
  if (![plan.stack, 'default'].includes(stack))
    throw new UserError(`${path} was made for the stack ${plan.stack}`, 'Drop --stack, or make a plan for this one.');
  return { path, plan, sealed };
}

/** `context` must open the store of the plan's stack. */
export async function applySavedPlan(
  context: ActionContext,
  { path, plan: saved, sealed }: SavedPlanFile,
  request: ApplySavedRequest,
): Promise<ApplyResult> {
  if (!sealed && passphraseOf() !== undefined) {
    request.warn({
      severity: 'warning',
      message: `${path} is not encrypted, so VMCTL_PASSPHRASE does not show who made it, or that it is unchanged`,
      remedy: 'Set VMCTL_PASSPHRASE where the plan is made too.',
    });
  }
  const source = context.projectSource();
  const { directory, files } = source;
  const readFromCheckout = (file: string) => {
    const message = `${file} could not be named until now, so it is read from this checkout and not from the saved plan`;
    request.warn({ severity: 'warning', message });
    return files.read(file);
  };
  const recording = record(replay(saved.inputs, directory, saved.stack, { ...files, read: readFromCheckout }));
  // A policy that is given now is read from the disk, whatever the plan has stored under its name.
  const project = await withPolicies(await loadProject(recording.source, context.drivers), source);
  return withLockedSession(context, project, `apply ${path}`, async (session, state) =>
    reviewAndApplyLogged(
      { session, plan: await remakePlan(session, saved), options: saved.options, recording },
      state,
      { ...request, confirm: async () => {} },
    ),
  );
}

/** For a plan that does not hold its own text: makes it again, which needs its state and its hosts. It takes no lock. */
export async function remakeSavedPlan(context: ActionContext, saved: SavedPlan): Promise<Plan> {
  const { directory, files } = context.projectSource();
  const project = await loadProject(replay(saved.inputs, directory, saved.stack, files), context.drivers);
  return withSession(context, project, (session) => remakePlan(session, saved));
}
