/** `vmctl plan`, and saving its result with `--out`. */

import { existsSync, readFileSync, rmSync, statSync } from 'node:fs';
import type { Diagnostic } from '../../model/diagnostic.ts';
import type { Gate } from '../../model/impact.ts';
import { passphraseOf } from '../../state/secrets/passphrase.ts';
import { saveFile } from '../../util/atomic-file.ts';
import { UserError } from '../../util/errors.ts';
import { followLinks } from '../../util/links.ts';
import { loadProject } from '../desired/project.ts';
import { makePlan, type Plan, type PlanOptions } from '../plan/plan.ts';
import { record } from '../planfile/inputs.ts';
import type { SavedPlan } from '../planfile/plan-file.ts';
import { isPlanFile, writePlanFile } from '../planfile/plan-file.ts';
import { type ActionContext, withSession } from './context.ts';
import { refuseDenied } from './deny.ts';

export interface PlanRequest extends Gate {
  readonly options: PlanOptions;
  /** The file to save the plan in. */
  readonly out?: string;
  /** Is called before the plan can be refused or saved, so that the user also sees a refused plan. */
  show(plan: Plan): Promise<void>;
  /** Gives what `vmctl show` prints of the saved plan. */
  render?(plan: Plan): Promise<SavedPlan['shown']>;
}

/** Whether a plan leaves something out because a host could not be asked. */
export function isPartial({ diagnostics }: { readonly diagnostics: readonly Diagnostic[] }): boolean {
  return diagnostics.some(({ severity }) => severity === 'error');
}

/** Deletes the plan at `path`, so that a failed run leaves no stale plan to apply. Refuses to delete any other file. */
function removeOldPlan(path: string): void {
  if (!existsSync(path)) return;
  const stats = statSync(path);
  if (!stats.isFile() || (stats.size > 0 && !isPlanFile(readFileSync(path, 'utf8'))))
    throw new UserError(`${path} exists, and is not a saved plan`, 'Give --out another name.');
  rmSync(path);
}

/** Makes a plan. Writes nothing to the state or to a host. */
export async function planProject(context: ActionContext, request: PlanRequest): Promise<Plan> {
  const { options, deny, allow, show } = request;
  const out = request.out && followLinks(request.out);
  if (out !== undefined) removeOldPlan(out);
  const source = context.projectSource();
  const recording = out === undefined ? undefined : record(source);
  const project = await loadProject(recording?.source ?? source, context.drivers);
  return withSession(context, project, async (session) => {
    const plan = await makePlan(session, options);
    await show(plan);
    refuseDenied(plan.changes, deny, allow);
    if (out === undefined || !recording) return plan;
    if (isPartial(plan)) throw new UserError('the plan is incomplete, so it was not saved', 'Mend the errors above.');
    const shown = await request.render?.(plan);
    saveFile(out, writePlanFile(session, plan, { options, shown, inputs: recording.inputs() }, passphraseOf()));
    return plan;
  });
}
