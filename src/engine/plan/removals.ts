import type { Impact } from '../../model/impact.ts';
import type { StoredObject } from '../../state/records.ts';
import { findCycle } from '../../util/graph.ts';
import type { Catalog } from '../providers/catalog.ts';
import type { RecordIndex } from '../records/record-index.ts';
import type { Decision } from './decide.ts';

/** An object that leaves the state: on its own, or as the old half of a replacement. */
export interface Removal {
  readonly object: StoredObject;
  readonly action: 'delete' | 'forget';
  readonly reason?: string;
  readonly impact: Impact;
  readonly protected: boolean;
}

export type Flags = Pick<StoredObject['lifecycle'], 'protect' | 'retain'>;

/** Whether this is a part on which no machine has been finished yet, so that it holds nobody's data. */
export function awaitsOwner({ notes }: StoredObject): boolean {
  return notes.awaits_owner === true;
}

function isOnlyTraces({ spent, id }: StoredObject): boolean {
  return spent === true && id === undefined;
}

function reasonFor(object: StoredObject): string | undefined {
  if (isOnlyTraces(object)) return 'it is gone, but its create left something behind';
  if (object.deleting) return 'its deletion was interrupted';
  if (!object.deposed) return undefined;
  return object.everReady ? 'it is the old half of a replacement' : 'a repeated or late create call made it';
}

/** `flags` are the manifest's, where it still declares the address. */
export function removalOf(object: StoredObject, catalog: Catalog, flags: Flags | undefined, reason?: string): Removal {
  const { protect, retain } = flags ?? object.lifecycle;
  // Neither flag guards something that never served, or is already half gone: that would block recovery for good.
  const served = object.phase !== 'creating' && !awaitsOwner(object);
  const worthKeeping = served && !object.deleting;
  const action = retain && worthKeeping ? 'forget' : 'delete';
  return {
    object,
    action,
    reason: action === 'forget' ? 'lifecycle.retain leaves it on the host' : (reasonFor(object) ?? reason),
    impact: action === 'forget' || isOnlyTraces(object) ? 'none' : catalog.kind(object.kind).meta.removal,
    // A delete that was begun may never have landed, so a manifest that now asks for protection gets it.
    protected: protect && (flags ? served : worthKeeping) && !object.deposed,
  };
}

/** By key: whatever the decisions do not keep. */
export function removalsFor(
  records: RecordIndex,
  decisions: ReadonlyMap<string, Decision>,
  catalog: Catalog,
): Map<string, Removal> {
  const removals = new Map<string, Removal>();
  for (const object of records.all()) {
    const decision = decisions.get(object.address);
    if (object.phase === 'abandoned' || (decision?.prior?.key === object.key && decision.action !== 'replace'))
      continue;
    const flags = (decision ?? decisions.get(object.owner ?? ''))?.desired.lifecycle;
    removals.set(
      object.key,
      removalOf(object, catalog, flags, decision ? undefined : 'it is no longer in the manifest'),
    );
  }
  return removals;
}

/** Key to the keys that it depended on when it was last applied. Never cyclic. */
export function storedEdges(records: RecordIndex): Map<string, Set<string>> {
  const edges = new Map<string, Set<string>>();
  for (const object of records.all()) {
    if (object.phase === 'abandoned') continue;
    const targets = object.edges.flatMap(({ address, key }) => {
      const exact = key === undefined ? undefined : records.get(key);
      return (exact && exact.phase !== 'abandoned' ? exact : records.current(address))?.key ?? [];
    });
    edges.set(object.key, new Set(targets));
  }
  // Edges were written at different times, so two may contradict each other. Either order is then as good.
  const next = (key: string) => edges.get(key) ?? [];
  for (let cycle = findCycle(edges.keys(), next); cycle; cycle = findCycle(edges.keys(), next)) {
    edges.get(cycle[0] as string)?.delete(cycle[1] as string);
  }
  return edges;
}
