/** Deletes kept objects for good: those that have expired, or those that `trash empty` names. */
import { type Diagnostic, Diagnostics } from '../../../model/diagnostic.ts';
import type { Observation } from '../../../sdk/index.ts';
import { reachable } from '../../../util/graph.ts';
import { Semaphore } from '../../../util/semaphore.ts';
import type { Session } from '../../desired/session.ts';
import type { Catalog } from '../../providers/catalog.ts';
import type { Reconciled } from '../../records/reconcile-records.ts';
import type { KeptRecord, RecordIndex } from '../../records/record-index.ts';
import { observationOf, READS_IN_FLIGHT } from '../../records/refresh.ts';
import { extrasOf, gainedSince } from '../extras.ts';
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

/** Says what somebody has done to a kept object that shows it to be in use. */
async function signOfUse(session: Session, record: KeptRecord, seen: Observation): Promise<string | undefined> {
  if (seen.power === 'running') return 'somebody has started it';
  const host = await session.hosts.context(record.connection, true);
  const kind = session.project.catalog.kind(record.kind);
  // The delete asks again, and a failure there is only a warning.
  const extras = await extrasOf(host, kind, record, seen, session.snapshot.lineage).catch(() => []);
  const added = gainedSince(record.kept.extras, extras);
  return added.length > 0 ? `it has gained ${added.join(', ')}` : undefined;
}

/** Returns those of `candidates` whose time is up, that show no sign of use, and that nothing else in the trash needs. */
export async function findExpired(
  session: Session,
  candidates: readonly KeptRecord[],
  { records, presenceByKey }: Reconciled,
): Promise<KeptRecord[]> {
  const isDue = async (record: KeptRecord) => {
    const { key, address, kept, deleting } = record;
    const presence = presenceByKey.get(key);
    if (presence?.state === 'failed' || presence?.state === 'hidden') return false;
    if (deleting) return true;
    if (kept.unfinished || kept.until > Date.now()) return false;
    const seen = observationOf(presence);
    const sign = seen && (await signOfUse(session, record, seen));
    if (!sign) return true;
    const message = `it has expired in the trash, but ${sign}, so it is not deleted`;
    const remedy = 'To delete it all the same, run "vmctl trash empty".';
    session.project.diagnostics.add({ severity: 'warning', address, message, remedy });
    return false;
  };
  const reads = new Semaphore(READS_IN_FLIGHT);
  const verdicts = await Promise.all(candidates.map((record) => reads.run(() => isDue(record))));
  const due = new Set(candidates.filter((_, at) => verdicts[at]));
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
