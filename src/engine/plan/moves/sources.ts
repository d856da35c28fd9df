/** What a plan's moves leave behind, and what is in their way. */
import { referencesIn } from '../../../model/reference.ts';
import type { StoredObject } from '../../../state/records.ts';
import { formerSpecs } from '../../desired/compare.ts';
import { sameHost } from '../../providers/providers.ts';
import { asSource } from '../../records/moves.ts';
import type { Reconciled } from '../../records/reconcile-records.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import type { Presence } from '../../records/refresh.ts';
import { partsHeldBy } from '../../records/transitions.ts';
import type { Decision } from '../decide.ts';

export type Moving = Decision & { readonly prior: StoredObject };

/** By the key of each object that moves: the key of its copy, which is that of its source after the switch. */
export type SpareKeys = ReadonlyMap<string, string>;

export function movingIn(decisions: ReadonlyMap<string, Decision>): Moving[] {
  return [...decisions.values()].filter((decision): decision is Moving => decision.moves === true);
}

export function changesHost({ prior, desired }: Decision): boolean {
  return !!prior && !sameHost(prior.connection, desired.connection);
}

export function isInside({ desired }: Decision): boolean {
  return desired.kind.relocation?.inside === true;
}

export function refersTo(record: StoredObject, { key, id }: StoredObject): boolean {
  return referencesIn(formerSpecs(record)).some(({ incarnation, $to }) => incarnation === key || $to === id);
}

/**
 * A source is deleted after its move, and so is all that it has an edge to. Keep only the edges to what it refers to, and to
 * what is left behind on its host. Any other could make the move wait for itself.
 */
function lastingEdges(moving: Moving, decisions: ReadonlyMap<string, Decision>, records: RecordIndex) {
  return moving.prior.edges.filter(({ key = '', address }) => {
    const target = records.get(key) ?? records.current(address);
    if (!target || refersTo(moving.prior, target)) return true;
    const decision = decisions.get(target.address);
    const isLeft = !decision || changesHost(decision) || decision.prior?.key !== target.key;
    return isLeft && sameHost(target.connection, moving.prior.connection);
  });
}

/**
 * Adds the records that the sources will have after the switch, so that their deletes are planned like any others. They
 * must be taken out again before the records are committed. `serial` makes their keys new.
 */
export function foreseeSources(
  decisions: ReadonlyMap<string, Decision>,
  { records, presenceByKey }: Reconciled & { readonly presenceByKey: Map<string, Presence> },
  serial: number,
): SpareKeys {
  const all = movingIn(decisions);
  const keys = new Map(all.map(({ prior: { key } }) => [key, `${key}~${serial}`]));
  for (const moving of all) {
    const source = asSource({ ...moving.prior, edges: lastingEdges(moving, decisions, records) }, keys);
    const presence = presenceByKey.get(moving.prior.key);
    if (presence) presenceByKey.set(source.key, presence);
    records.put(source);
  }
  return keys;
}

/** The keys of the sources of earlier moves, and of their parts, that have the id of an object which returns to them. */
export function sourcesInTheWay(decisions: ReadonlyMap<string, Decision>, records: RecordIndex): Set<string> {
  const inTheWay = movingIn(decisions).flatMap(({ desired: { kind, connection }, prior }) =>
    kind.relocation?.lasting?.includes('id')
      ? records.onHost(connection, prior.kind, prior.id ?? '').filter(({ key, copyOf }) => key !== prior.key && !copyOf)
      : [],
  );
  const earlier = inTheWay.filter(({ movedTo, kept }) => movedTo ?? kept);
  return new Set(earlier.flatMap((record) => [record, ...partsHeldBy(record, records)]).map(({ key }) => key));
}
