/** Deletes kept objects for good: those that have expired, or those that `trash empty` names. */
import { type Diagnostic, Diagnostics } from '../../../model/diagnostic.ts';
import { reachable } from '../../../util/graph.ts';
import type { Catalog } from '../../providers/catalog.ts';
import type { Reconciled } from '../../records/reconcile-records.ts';
import type { KeptRecord, RecordIndex } from '../../records/record-index.ts';
import { observationOf } from '../../records/refresh.ts';
import type { Operation } from '../order/operations.ts';
import { orderOperations } from '../order/order.ts';
import type { Removal } from '../removals.ts';

const MOST_NAMED = 5;

export function nameSome(addresses: readonly string[]): string {
  const all = [...new Set(addresses)];
  return all.slice(0, MOST_NAMED).join(', ') + (all.length > MOST_NAMED ? ` and ${all.length - MOST_NAMED} more` : '');
}

/** These records, and all that they need. */
export function withNeeds(roots: readonly KeptRecord[], records: RecordIndex): Set<string> {
  return reachable(
    roots.map(({ key }) => key),
    (key) => records.get(key)?.kept?.needs ?? [],
  );
}

/**
 * Returns those of `candidates` whose time is up, and that nothing else in the trash needs. A machine that somebody has
 * started again is left alone, since it may be in use.
 */
export function findExpired(
  candidates: readonly KeptRecord[],
  { records, presenceByKey }: Reconciled,
  diagnostics: Diagnostics,
): KeptRecord[] {
  const isDue = ({ key, address, kept, deleting }: KeptRecord) => {
    const presence = presenceByKey.get(key);
    if (presence?.state === 'failed' || presence?.state === 'hidden') return false;
    if (deleting) return true;
    if (kept.unfinished || kept.until > Date.now()) return false;
    if (observationOf(presence)?.power !== 'running') return true;
    const message = 'it has expired in the trash, but somebody has started it, so it is not deleted';
    diagnostics.add({ severity: 'warning', address, message, remedy: 'Stop it, or run "vmctl trash empty".' });
    return false;
  };
  const due = new Set(candidates.filter(isDue));
  const needed = withNeeds(
    records.kept().filter((record) => !due.has(record)),
    records,
  );
  return [...due].filter(({ key }) => !needed.has(key));
}

export function purges(all: readonly KeptRecord[], catalog: Catalog, expired: boolean): Map<string, Removal> {
  const purge = (record: KeptRecord): Removal => {
    const impact = catalog.kind(record.kind).meta.removal;
    return { record, action: 'delete', reason: 'it is in the trash', impact, protected: false, expired };
  };
  return new Map(all.map((record) => [record.key, purge(record)]));
}

/** These run before the plan's own operations, and are no part of its changes. */
export function expiryOperations(expired: readonly KeptRecord[], records: RecordIndex, catalog: Catalog): Operation[] {
  if (expired.length === 0) return [];
  const removals = purges(expired, catalog, true);
  return orderOperations({ decisions: new Map(), removals, records, catalog, diagnostics: new Diagnostics() });
}

export function expiryNotices(expired: readonly KeptRecord[]): Diagnostic[] {
  const message = `an apply deletes what has expired in the trash: ${nameSome(expired.map(({ address }) => address))}`;
  return expired.length > 0 ? [{ severity: 'notice', message }] : [];
}
