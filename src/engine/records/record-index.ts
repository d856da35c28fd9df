import { referencesIn } from '../../model/reference.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import type { Commit } from '../../state/store.ts';
import { cached, equal } from '../../util/json.ts';

/** The records in memory, by key, address and id. */
export class RecordIndex {
  private readonly byKey = new Map<string, StoredObject>();
  private readonly keysByLabel = new Map<string, Set<string>>();

  constructor(objects: Iterable<StoredObject> = []) {
    for (const object of objects) this.put(object);
  }

  private static labels({ address, owner, kind, id }: StoredObject): string[] {
    return [`at ${address}`, ...(owner ? [`of ${owner}`] : []), ...(id ? [`id ${kind} ${id}`] : [])];
  }

  private labelled(label: string): StoredObject[] {
    return [...(this.keysByLabel.get(label) ?? [])].map((key) => this.byKey.get(key) as StoredObject);
  }

  put(object: StoredObject): void {
    this.remove(object.key);
    this.byKey.set(object.key, object);
    for (const label of RecordIndex.labels(object)) cached(this.keysByLabel, label, () => new Set()).add(object.key);
  }

  remove(key: string): void {
    const object = this.byKey.get(key);
    this.byKey.delete(key);
    for (const label of object ? RecordIndex.labels(object) : []) this.keysByLabel.get(label)?.delete(key);
  }

  apply({ put = [], remove = [] }: Commit): void {
    for (const key of remove) this.remove(key);
    for (const object of put) this.put(object);
  }

  get(key: string): StoredObject | undefined {
    return this.byKey.get(key);
  }

  all(): StoredObject[] {
    return [...this.byKey.values()];
  }

  at(address: string): StoredObject[] {
    return this.labelled(`at ${address}`);
  }

  current(address: string): StoredObject | undefined {
    return this.at(address).find(isCurrent);
  }

  partsOf(owner: string): StoredObject[] {
    return this.labelled(`of ${owner}`);
  }

  withId(kind: string, id: string): StoredObject[] {
    return this.labelled(`id ${kind} ${id}`);
  }

  /** The commit that turns `before` into these records. */
  since(before: readonly StoredObject[]): Required<Pick<Commit, 'put' | 'remove'>> {
    const stored = new Map(before.map((object) => [object.key, object]));
    return {
      put: this.all().filter((object) => !equal(object, stored.get(object.key))),
      remove: [...stored.keys()].filter((key) => !this.byKey.has(key)),
    };
  }
}

/** The commit that drops the record of an object that is not there. It lingers while a create may still land. */
export function retire(
  object: StoredObject,
  records: RecordIndex,
  now: number,
): Required<Pick<Commit, 'put' | 'remove'>> {
  const put: StoredObject[] = [];
  const remove: string[] = [];
  if (object.openCalls > 0 && now < (object.lateUntil ?? 0)) {
    const { taint, deposed, deleting, intent, unfinished, id, everReady, readyFailed, ...kept } = object;
    put.push({
      ...kept,
      phase: 'abandoned',
      spent: object.spent || id !== undefined,
      done: [],
      seen: {},
      attributes: {},
    });
  } else remove.push(object.key);
  if (object.deleting || object.taint === 'manual') put.push(...orphanedBy(object, records));
  return { put, remove };
}

function partsHeldBy(object: StoredObject, records: RecordIndex): StoredObject[] {
  const held = referencesIn([object.spec, object.unfinished?.specs]).map(({ incarnation }) => incarnation);
  return records.partsOf(object.address).filter(({ key, phase }) => held.includes(key) && phase !== 'abandoned');
}

/** A machine that goes on purpose takes its parts along, even if the run dies before it gets to them. */
export function orphanedBy(object: StoredObject, records: RecordIndex): StoredObject[] {
  return isCurrent(object)
    ? partsHeldBy(object, records).map((part) => ({ ...part, taint: part.taint ?? 'owner' }))
    : [];
}

/** The records that make the old half of a create-before-destroy current again, with its parts, in place of the new. */
export function reinstate(address: string, records: RecordIndex): StoredObject[] {
  const canServe = ({ deposed, deleting, everReady }: StoredObject) => deposed && !deleting && everReady;
  const old = records.at(address).findLast(canServe);
  return (old ? [old, ...partsHeldBy(old, records).filter(canServe)] : []).flatMap((object) => {
    const usurper = records.current(object.address);
    return [...(usurper ? [{ ...usurper, deposed: true }] : []), { ...object, deposed: undefined }];
  });
}
