/** Decides what a plan removes, what of that it keeps, and what has expired. */
import type { Session } from '../../desired/session.ts';
import type { KeptRecord } from '../../records/record-index.ts';
import { type Removal, removalsFor, removalsForDestroy } from '../removals.ts';
import type { Selection } from '../select.ts';
import type { RestoreRequest } from './candidates.ts';
import { findExpired } from './expiry.ts';
import { type KeepingInputs, withKeeping } from './keeping.ts';
import { removalsOnTheWayBack } from './way-back.ts';

export async function planRemovals(
  session: Session,
  { destroy, wayBack, target = [], exclude = [] }: Selection & RestoreRequest & { readonly destroy?: boolean },
  decided: Pick<KeepingInputs, 'reconciled' | 'decisions' | 'keepMs'>,
): Promise<{ removals: ReadonlyMap<string, Removal>; expired: KeptRecord[] }> {
  const { reconciled, decisions } = decided;
  const { records } = reconciled;
  const { catalog, diagnostics } = session.project;
  const plain = destroy
    ? removalsForDestroy(records, session.declaredLifecycles(), catalog)
    : removalsFor(reconciled, decisions, catalog);
  const restored = new Set([...decisions.values()].map(({ restore }) => restore?.prior?.key));
  const unused = records.kept().filter(({ key }) => !restored.has(key));
  const isWholeApply = !wayBack && target.length + exclude.length === 0;
  const expired = new Set(isWholeApply ? await findExpired(session, unused, reconciled) : []);
  const removals = await withKeeping({
    ...{ ...decided, catalog, diagnostics, hosts: session.hosts, lineage: session.snapshot.lineage },
    removals: wayBack ? removalsOnTheWayBack(plain, wayBack, decisions) : plain,
    staying: unused.filter((record) => !expired.has(record)),
  });
  return { removals, expired: [...expired] };
}
