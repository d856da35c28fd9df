/** `vmctl import ADDRESS NAME`. */
import { normaliseAddress } from '../../model/address.ts';
import type { Diagnostic } from '../../model/diagnostic.ts';
import { hasUnknown } from '../../model/value.ts';
import type { LockedState } from '../../state/store.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import { rewriteMark } from '../apply/mark.ts';
import { Run } from '../apply/run.ts';
import { StepRunner } from '../apply/step-runner.ts';
import { spellings } from '../desired/compare.ts';
import type { Session } from '../desired/session.ts';
import type { Decision } from '../plan/decide.ts';
import { caveatsOf } from '../plan/imports/import-keys.ts';
import { RecordIndex } from '../records/record-index.ts';
import { type AdoptionPlan, planAdoption } from './adoption.ts';
import { type ActionContext, openProject, withLockedSession } from './context.ts';

export interface ImportResult {
  /** The object itself, then its owned parts. */
  readonly imported: readonly { readonly address: string; readonly id: string | undefined }[];
  readonly warnings: readonly Diagnostic[];
}

function whyNotImportable({ decisions, lookups, records }: AdoptionPlan, address: string): UserError {
  const owner = decisions.get(address)?.desired.owner;
  if (owner) return new UserError(`${address} is a part of ${owner}`, `Import ${owner}, and its parts come along.`);
  if (lookups.has(address))
    return new UserError(`${address} is a lookup, which manages nothing`, 'Give it fields instead.');
  if (!decisions.has(address))
    return new UserError(`the manifest does not declare ${address}`, suggest(address, decisions.keys()));
  return new UserError(
    `${address} already stands for ${records.current(address)?.id ?? 'an object'}`,
    'To put another in its place, use "vmctl state rm" first.',
  );
}

/** Records one object at a declared address, and marks it. Returns the decision for each new record. */
export async function importObject(session: Session, state: LockedState, address: string, nameOrId: string) {
  const plan = await planAdoption(session, { by: 'command', address, nameOrId });
  const adopted = plan.adopter.adopted.get(address);
  if (!adopted) throw whyNotImportable(plan, address);

  const run = new Run(session, new RecordIndex(session.snapshot.objects), state, () => {});
  await run.commit(plan.toCommit());
  const decisions = adopted.newRecords.flatMap((record) => plan.decisions.get(record.address) ?? []);
  // A broken object is imported as tainted, to be replaced, and gets no mark.
  if (adopted.verdict?.is !== 'broken') {
    for (const { desired, prior } of decisions)
      if (prior) await rewriteMark(new StepRunner(run, desired.kind, prior, 'import', desired.timeouts));
  }
  await run.commit({ result: 'succeeded' });
  return { decisions, caveats: caveatsOf(adopted, session.snapshot.lineage) };
}

/** Returns a warning if the next apply would change the imported object. */
function warnOfNextApply({ desired, changes }: Decision): Diagnostic[] {
  // Skip unknown values: they come from another resource, which the user may import next.
  const differing = changes.filter(({ after }) => !hasUnknown(after));
  const fields = [...new Set(differing.map(({ path }) => spellings(desired.kind, path)[0]))].join(', ');
  if (!fields) return [];
  const action = differing.some(({ effect }) => effect === 'replace') ? 'REPLACE' : 'update';
  const message = `it differs from the manifest in ${fields}, so the next apply would ${action} it`;
  return [{ severity: 'warning', address: desired.address, message }];
}

export async function importResource(context: ActionContext, typed: string, nameOrId: string): Promise<ImportResult> {
  const address = normaliseAddress(typed);
  return withLockedSession(context, await openProject(context), `import ${address}`, async (session, state) => {
    const { decisions, caveats } = await importObject(session, state, address, nameOrId);
    return {
      imported: decisions.map(({ desired, prior }) => ({ address: desired.address, id: prior?.id })),
      warnings: [
        ...caveats.map((message): Diagnostic => ({ severity: 'warning', address, message })),
        ...decisions.flatMap(warnOfNextApply),
      ],
    };
  });
}
