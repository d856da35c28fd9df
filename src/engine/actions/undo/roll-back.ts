/** `lifecycle.on_unready: undo`: puts back the instances of a resource, if one of them does not come up. */
import { asManifestError } from '../../../manifest/eval/tracker.ts';
import { isWithin } from '../../../model/address.ts';
import { type Diagnostic, Diagnostics, DiagnosticsError, toDiagnostic } from '../../../model/diagnostic.ts';
import { hasUnknown } from '../../../model/value.ts';
import type { Outputs, StoredOutput } from '../../../state/records.ts';
import { UserError } from '../../../util/errors.ts';
import { mapValues } from '../../../util/json.ts';
import { type ApplyOptions, type ApplyResult, applyPlan } from '../../apply/apply.ts';
import type { Activity } from '../../apply/events.ts';
import { declarationOf } from '../../desired/addresses.ts';
import type { Project, ProjectSource } from '../../desired/project.ts';
import { recordedEvaluation, type Session } from '../../desired/session.ts';
import type { Plan } from '../../plan/plan.ts';
import { outputOf } from '../../plan/planner.ts';
import { nameSome } from '../../plan/trash/expiry.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import { type LoggedRun, stagesOf, type UndoLog } from './log.ts';
import { withUndoPlan } from './plan-undo.ts';
import type { WatchedState } from './watched-state.ts';

export interface FailedRun {
  readonly session: Session;
  readonly plan: Plan;
  readonly source: ProjectSource;
  readonly state: WatchedState;
  /** It ends with this run. */
  readonly log: UndoLog;
}

/** The declarations that have failed, and ask to be put back. */
function failedDeclarations({ decisions }: Plan, { failures }: ApplyResult, records: RecordIndex): string[] {
  return failures.flatMap(({ address }) => {
    const { lifecycle, owner = address } = decisions.get(address)?.desired ?? {};
    const record = records.current(address);
    // A machine that could not be probed from here may be well, and the old one could not be probed either.
    const isUnprobed = record?.phase === 'unready' && !record.readyFailed && !record.unfinished;
    return lifecycle?.on_unready === 'undo' && !isUnprobed ? declarationOf(owner) : [];
  });
}

/** The rest of the run stays, so its outputs do too, with the values of the machines that are back. */
function outputsNow(outputs: Outputs, project: Project, records: RecordIndex): Outputs {
  const { root } = recordedEvaluation(project, records);
  return mapValues(outputs, (former, name) => {
    const output = new Diagnostics().attempt(() => asManifestError(() => outputOf(root, name)));
    return output && !hasUnknown(output.value) ? (output as StoredOutput) : former;
  });
}

function joined(failed: ApplyResult, back: ApplyResult, putBack: ReadonlySet<string>): ApplyResult {
  const done = { ...failed.done };
  for (const [activity, count] of Object.entries(back.done) as [Activity, number][])
    done[activity] = (done[activity] ?? 0) + count;
  // The status of a machine that has been put back no longer says what the next apply does.
  const causes = failed.failures.map((one) => (putBack.has(one.address) ? { ...one, status: undefined } : one));
  return {
    ...failed,
    result: back.result === 'interrupted' ? back.result : 'failed',
    done,
    failures: [...causes, ...back.failures],
    machines: failed.machines?.filter(({ address }) => !putBack.has(address)),
    diagnostics: [...failed.diagnostics, ...back.diagnostics],
  };
}

/** Returns the result of the whole run, and the addresses at which nothing is left of it. */
export async function rollBack(
  { session: { project, hosts }, plan, source, state, log }: FailedRun,
  applied: ApplyResult,
  options: ApplyOptions,
): Promise<{ result: ApplyResult; putBack: ReadonlySet<string> }> {
  const failed = failedDeclarations(plan, applied, state.records);
  const isOfFailed = (address: string) => failed.some((scope) => isWithin(declarationOf(address), scope));
  const origins = plan.changes.flatMap(({ address, movedFrom }) => (isOfFailed(address) && movedFrom) || []);
  const run = log.at(-1) as LoggedRun;
  const touched = run.touched.filter(
    ({ address }) => isOfFailed(address) || origins.some((from) => isWithin(address, from)),
  );
  const putBack = new Set<string>();
  if (touched.length === 0 || applied.result === 'interrupted') return { result: applied, putBack };

  const { environment } = hosts;
  const setting = { source: { ...source, variables: {}, policies: [] }, drivers: project.catalog.entries, environment };
  const notes: Diagnostic[] = [];
  const changed: string[] = [];
  let result = applied;
  environment.notice(`${nameSome(failed)} has "on_unready: undo", so what this run changed of it is put back.`);
  try {
    for (const stage of stagesOf(log, touched)) {
      await withUndoPlan({ ...setting, snapshot: await state.read() }, run, stage, async ({ session, plan: way }) => {
        notes.push(...way.diagnostics.filter(({ severity }) => severity !== 'notice'));
        const back = await applyPlan(session, way, state, { ...options, deny: [] });
        const swapped = way.changes.filter(({ action }) => action === 'restore' || action === 'delete');
        if (back.result === 'succeeded') for (const { address } of [...stage.touched, ...swapped]) putBack.add(address);
        changed.push(...way.changes.map(({ address }) => plan.decisions.get(address)?.desired.owner ?? address));
        result = joined(result, back, putBack);
      });
    }
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    notes.push(...(error instanceof DiagnosticsError ? error.diagnostics : [toDiagnostic(error)]));
  }
  if (touched.some(({ address }) => !putBack.has(address))) {
    const message = `${nameSome(failed)} is not yet put back`;
    notes.push({ severity: 'error', message, remedy: '"vmctl undo" takes the run back.' });
  } else if (changed.length > 0)
    notes.push({ severity: 'notice', message: `put back: ${[...new Set(changed)].join(', ')}` });
  const outputs = outputsNow(applied.outputs, project, state.records);
  await state.commit({ outputs });
  return { result: { ...result, outputs, diagnostics: [...result.diagnostics, ...notes] }, putBack };
}
