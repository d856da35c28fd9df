/** Decides what a plan removes, what of that it keeps, and what has expired. */

import type { Session } from '../../desired/session.ts';
import type { KeptRecord } from '../../records/record-index.ts';
import { type SpareKeys, sourcesInTheWay } from '../moves/sources.ts';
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
  spareKeys: SpareKeys,
): Promise<{ removals: ReadonlyMap<string, Removal>; expired: KeptRecord[] }> {
  const { reconciled, decisions } = decided;
  const { records } = reconciled;
  const { catalog, diagnostics } = session.project;
  const plain = destroy
    ? removalsForDestroy(records, session.declaredLifecycles(), catalog)
    : removalsFor(reconciled, decisions, catalog);
  const restored = new Set([...decisions.values()].map(({ restore }) => restore?.prior?.key));
  const inTheWay = sourcesInTheWay(decisions, records);
  const unused = records.kept().filter(({ key }) => !restored.has(key) && !inTheWay.has(key));
  const isWholeApply = !wayBack && target.length + exclude.length === 0;
  const expired = new Set(isWholeApply ? await findExpired(session, unused, reconciled) : []);
  const all = new Map(wayBack ? removalsOnTheWayBack(plain, wayBack, decisions) : plain);
  for (const key of spareKeys.values()) all.set(key, { ...(all.get(key) as Removal), foreseen: true });
  for (const record of [...inTheWay].flatMap((key) => records.get(key) ?? [])) {
    const reason = 'it is an earlier copy, and a host cannot have two';
    const impact = record.kept && !record.kept.unfinished ? catalog.kind(record.kind).meta.removal : 'none';
    all.set(record.key, { record, action: 'delete', reason, impact, protected: false, isInTheWay: true });
  }
  const staying = unused.filter((record) => !expired.has(record));
  for (const { address, kept } of staying) {
    const needed = records.get(kept.needs.find((key) => spareKeys.has(key)) ?? '')?.address;
    const remedy = `Delete that with "vmctl trash empty '${address}'".`;
    if (needed)
      diagnostics.error(
        `it cannot move while the kept ${address} needs it`,
        decisions.get(needed)?.desired.placeOf([]),
        remedy,
        needed,
      );
  }
  const removals = await withKeeping({
    ...{ ...decided, catalog, diagnostics, hosts: session.hosts, lineage: session.snapshot.lineage },
    removals: all,
    staying,
  });
  return { removals, expired: [...expired] };
}
