import { existsSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { DRIVERS } from '../../drivers/index.ts';
import { loadProject } from '../../engine/desired/project.ts';
import type { Session } from '../../engine/desired/session.ts';
import { makePlan } from '../../engine/plan/plan.ts';
import { type Recording, record } from '../../engine/planfile/inputs.ts';
import type { Diagnostic } from '../../model/diagnostic.ts';
import { messageOf, UserError } from '../../util/errors.ts';
import type { Handler } from '../definitions/command.ts';
import type { Invocation } from '../invocation.ts';
import { isPartial, planOptions, refuseDenied, reportDiagnostics, warnIfPartial, withSession } from '../planning.ts';
import { projectSource } from '../project-access.ts';
import { type PlanView, planToJson, renderPlan } from '../render/plan.ts';
import { warnIfInUse, withStore } from '../state-access.ts';

interface PlanFlags {
  readonly out?: string;
  readonly markdown?: boolean;
  readonly drift?: boolean;
}

type Report = PlanView & { readonly diagnostics: readonly Diagnostic[] };

async function show(invocation: Invocation<PlanFlags>, report: Report): Promise<number> {
  const { options, out } = invocation;
  reportDiagnostics(invocation, report.diagnostics);
  if (options.json) out.json(planToJson(report));
  else if (options.markdown) out.line(await (await import('../render/markdown.ts')).renderMarkdown(report));
  else if (report.changes.length > 0 || !isPartial(report)) out.line(await renderPlan(report, out));
  warnIfPartial(invocation, report);
  if (isPartial(report)) return 1;
  return options.detailedExitcode && report.changes.length > 0 ? 2 : 0;
}

/** An older plan must not outlive a run that failed to replace it, and no other file may be lost to a slip. */
async function clearTheWay(path: string): Promise<void> {
  const { isPlanFile } = await import('../../engine/planfile/plan-file.ts');
  if (!existsSync(path)) return;
  const facts = statSync(path);
  if (!facts.isFile() || (facts.size > 0 && !isPlanFile(readFileSync(path, 'utf8'))))
    throw new UserError(`${path} exists, and is not a saved plan`, 'Give --out another name.');
  rmSync(path);
}

function writeWhole(path: string, text: string): void {
  const temporary = `${path}.${process.pid}.tmp`;
  try {
    writeFileSync(temporary, text, { mode: 0o600 });
    renameSync(temporary, path);
  } catch (error) {
    if (existsSync(temporary)) rmSync(temporary);
    const why = messageOf(error).replace(/, \w+ '.*/s, '');
    throw new UserError(`cannot write ${path}: ${why}`, 'Check that its folder exists and can be written.');
  }
}

async function planAndSave(invocation: Invocation<PlanFlags>, session: Session, recording: Recording | undefined) {
  const { options, err } = invocation;
  const chosen = planOptions(options, options.destroy === true);
  const plan = await makePlan(session, chosen);
  const status = await show(invocation, plan);
  refuseDenied(options, plan.changes);
  if (!recording || options.out === undefined) return status;
  if (isPartial(plan)) throw new UserError('the plan is incomplete, so it was not saved', 'Mend the errors above.');
  const [{ writePlanFile }, { passphraseOf }] = await Promise.all([
    import('../../engine/planfile/plan-file.ts'),
    import('../../state/secrets/passphrase.ts'),
  ]);
  writeWhole(
    options.out,
    writePlanFile(session, plan, { options: chosen, inputs: recording.inputs() }, passphraseOf()),
  );
  err.prose(`\nSaved. "vmctl apply ${options.out}" does exactly this.`);
  return status;
}

export const plan: Handler<PlanFlags> = async (invocation) => {
  const { options } = invocation;
  if (options.out !== undefined) await clearTheWay(options.out);
  const source = projectSource(options);
  const recording = options.out === undefined ? undefined : record(source);
  const project = await loadProject(recording?.source ?? source, DRIVERS);
  return withStore(invocation, async (store) => {
    await warnIfInUse(invocation, store);
    return withSession(invocation, { project, store, snapshot: await store.read() }, async (session) => {
      if (!options.drift) return planAndSave(invocation, session, recording);
      const { findDrift } = await import('../../engine/actions/drift.ts');
      return show(invocation, { ...(await findDrift(session, planOptions(options, false))), drift: true });
    });
  });
};
