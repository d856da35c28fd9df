import type { Impact } from '../../model/impact.ts';
import { isManaged, isSpare, type StoredObject } from '../../state/records.ts';
import { findCycle } from '../../util/graph.ts';
import type { Catalog } from '../providers/catalog.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import type { RecordIndex } from '../records/record-index.ts';
import { observationOf } from '../records/refresh.ts';
import { awaitsOwner } from '../records/transitions.ts';
import type { Decision } from './decide.ts';

/** How an object goes to the trash. */
export interface Keep {
  /** For how long. */
  readonly ms: number;
  /** The keys of the records that it needs there. */
  readonly needs: readonly string[];
  readonly bytes?: number;
  /** It must give up its name by a copy. */
  readonly vacate: boolean;
  readonly caveats: readonly string[];
  /** By key, for its owned parts. They go with it even if the plan leaves their own work for later. */
  readonly parts?: ReadonlyMap<string, Keep>;
}

/** An object that leaves the state, either for good or because it is replaced. */
export interface Removal {
  readonly record: StoredObject;
  readonly action: 'delete' | 'forget';
  readonly reason?: string;
  readonly impact: Impact;
  readonly protected: boolean;
  /** The keys of the owned parts at its address that the plan keeps. */
  readonly spares?: readonly string[];
  /** Set for a `delete` that keeps the object. It is ordered like any other, since it gives up the same things. */
  readonly keep?: Keep;
  /** Why it is not kept, although `undo` is on. */
  readonly notKept?: string;
  /** It is the source of a move in the same plan, and its record exists only after that. */
  readonly foreseen?: boolean;
  /** It is an earlier copy with the id of an object that moves to its host, so it cannot be kept. */
  readonly isInTheWay?: boolean;
  /** Its time in the trash is up. */
  readonly expired?: boolean;
}

type Flags = Pick<StoredObject['lifecycle'], 'protect' | 'retain'>;

function isOnlyTraces({ spent, id }: StoredObject): boolean {
  return spent === true && id === undefined;
}

function reasonFor(record: StoredObject): string | undefined {
  if (isOnlyTraces(record)) return 'it is gone, but its create left something behind';
  if (record.deleting) return 'its deletion was interrupted';
  if (record.movedByHand) return `it was moved by hand to ${record.connection.provider}, where it is deleted`;
  if (!record.deposed) return undefined;
  if (record.withdrawn) return 'it was made for a replacement that is called off';
  return record.everReady ? 'it is the old half of a replacement' : 'a repeated or late create call made it';
}

/** `flags` come from the manifest, if it still declares the address. Otherwise the stored ones apply. */
function removalOf(record: StoredObject, catalog: Catalog, flags: Flags | undefined, reason?: string): Removal {
  const { protect, retain } = flags ?? record.lifecycle;
  // `protect` and `retain` do not apply to an object that was never in use, or whose delete has begun. That would block
  // recovery for good.
  const wasInUse = record.phase !== 'creating' && !awaitsOwner(record);
  const worthKeeping = wasInUse && !record.deleting;
  const action = retain && worthKeeping ? 'forget' : 'delete';
  return {
    record,
    action,
    reason: action === 'forget' ? 'lifecycle.retain leaves it on the host' : (reasonFor(record) ?? reason),
    impact: action === 'forget' || isOnlyTraces(record) ? 'none' : catalog.kind(record.kind).meta.removal,
    // A delete that has begun may not have taken effect, so `protect` still applies if the manifest sets it.
    protected: protect && (flags ? wasInUse : worthKeeping) && !record.deposed,
  };
}

/** Whether it is a whole spare of a move, and the object that it stands for is gone. */
export function isLastCopy({ copyOf, movedTo, createFinished }: StoredObject, records: RecordIndex): boolean {
  const original = movedTo ?? (createFinished ? copyOf : undefined);
  return original !== undefined && !records.get(original);
}

function removalOfSpare(record: StoredObject, records: RecordIndex, catalog: Catalog): Removal {
  const removal = { record, action: 'delete', protected: false, impact: 'none' } as const;
  if (isLastCopy(record, records))
    return {
      ...removal,
      reason: 'a move has left it, and the other copy is gone',
      impact: catalog.kind(record.kind).meta.removal,
    };
  return {
    ...removal,
    reason: record.copyOf ? 'it is a copy that an interrupted move has left' : 'it is the source of a finished move',
  };
}

/** An object that two records track is deleted only if both are to be. */
function sparingAliases(removals: Map<string, Removal>, records: RecordIndex, catalog: Catalog): Map<string, Removal> {
  const spare = (removal: Removal): Removal => {
    const heir = records.aliasesOf(removal.record, catalog).find(({ key }) => removals.get(key)?.action !== 'delete');
    if (!heir || removal.action === 'forget') return removal;
    return { ...removal, action: 'forget', reason: `it stays as ${heir.address}`, impact: 'none', protected: false };
  };
  return new Map([...removals].map(([key, removal]) => [key, spare(removal)]));
}

/** By key: a removal for each record that no decision keeps. */
export function removalsFor(
  { records, presenceByKey }: Reconciled,
  decisions: ReadonlyMap<string, Decision>,
  catalog: Catalog,
): Map<string, Removal> {
  const removals = new Map<string, Removal>();
  const stays = ({ address, key }: StoredObject) => {
    const decision = decisions.get(address);
    return decision?.prior?.key === key && decision.action !== 'replace';
  };
  for (const record of records.all()) {
    if (!isManaged(record) || stays(record)) continue;
    if (isSpare(record)) {
      removals.set(record.key, removalOfSpare(record, records, catalog));
      continue;
    }
    const decision = decisions.get(record.address);
    const flags = (decision ?? decisions.get(record.owner ?? ''))?.desired.lifecycle;
    removals.set(record.key, {
      ...removalOf(record, catalog, flags, decision ? undefined : 'it is no longer in the manifest'),
      // What is partly deleted cannot be protected any more.
      ...(observationOf(presenceByKey.get(record.key))?.beingDeleted && { protected: false }),
      spares: records.partsOf(record.address).flatMap((part) => (stays(part) ? part.key : [])),
    });
  }
  return sparingAliases(removals, records, catalog);
}

/** By key: a removal for every object. `lifecycles` has those of the manifest that could be evaluated, by address. */
export function removalsForDestroy(
  records: RecordIndex,
  lifecycles: ReadonlyMap<string, Flags>,
  catalog: Catalog,
): Map<string, Removal> {
  const existing = records.all().filter(isManaged);
  const removals = new Map(
    existing.map((record) => [
      record.key,
      isSpare(record)
        ? removalOfSpare(record, records, catalog)
        : removalOf(record, catalog, lifecycles.get(record.owner ?? record.address)),
    ]),
  );
  return sparingAliases(removals, records, catalog);
}

/** For each key, the keys of the records that it depended on when it was last applied. The result has no cycle. */
export function storedEdges(records: RecordIndex): Map<string, Set<string>> {
  const edges = new Map<string, Set<string>>();
  for (const record of records.all()) {
    if (record.phase === 'abandoned') continue;
    const targets = record.edges.flatMap(({ address, key }) => {
      const exact = key === undefined ? undefined : records.get(key);
      return (exact && exact.phase !== 'abandoned' ? exact : records.current(address))?.key ?? [];
    });
    edges.set(record.key, new Set(targets));
  }
  // Edges were stored at different times, so they may form a cycle. Either order is then as good, and one edge is
  // dropped.
  const next = (key: string) => edges.get(key) ?? [];
  for (let cycle = findCycle(edges.keys(), next); cycle; cycle = findCycle(edges.keys(), next)) {
    edges.get(cycle[0] as string)?.delete(cycle[1] as string);
  }
  return edges;
}
