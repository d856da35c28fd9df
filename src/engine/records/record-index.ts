import { type Connection, isCurrent, type Kept, type StoredObject } from '../../state/records.ts';
import type { Commit } from '../../state/store.ts';
import { cached, equal } from '../../util/json.ts';
import type { Catalog } from '../providers/catalog.ts';
import { sameHost } from '../providers/providers.ts';

export type KeptRecord = StoredObject & { readonly kept: Kept };

/** The records in memory, indexed by key, address, owner and id. A kept object is at no address, and has no owner. */
export class RecordIndex {
  private readonly byKey = new Map<string, StoredObject>();
  private readonly keysByLabel = new Map<string, Set<string>>();
  /** Caches `current`, which is called once for each edge. */
  private readonly currentByAddress = new Map<string, StoredObject | undefined>();

  constructor(records: Iterable<StoredObject> = []) {
    for (const record of records) this.put(record);
  }

  private static labels({ address, owner, id, kept }: StoredObject): string[] {
    const places = kept ? ['kept', `kept at ${address}`] : [`at ${address}`, ...(owner ? [`of ${owner}`] : [])];
    return id ? [...places, `id ${id}`] : places;
  }

  private withLabel(label: string): StoredObject[] {
    return [...(this.keysByLabel.get(label) ?? [])].map((key) => this.byKey.get(key) as StoredObject);
  }

  put(record: StoredObject): void {
    this.remove(record.key);
    this.byKey.set(record.key, record);
    this.currentByAddress.delete(record.address);
    for (const label of RecordIndex.labels(record)) cached(this.keysByLabel, label, () => new Set()).add(record.key);
  }

  remove(key: string): void {
    const record = this.byKey.get(key);
    this.byKey.delete(key);
    if (record) this.currentByAddress.delete(record.address);
    for (const label of record ? RecordIndex.labels(record) : []) this.keysByLabel.get(label)?.delete(key);
  }

  apply({ put = [], remove = [] }: Commit): void {
    for (const key of remove) this.remove(key);
    for (const record of put) this.put(record);
  }

  get(key: string): StoredObject | undefined {
    return this.byKey.get(key);
  }

  all(): StoredObject[] {
    return [...this.byKey.values()];
  }

  at(address: string): StoredObject[] {
    return this.withLabel(`at ${address}`);
  }

  current(address: string): StoredObject | undefined {
    return cached(this.currentByAddress, address, () => this.at(address).find(isCurrent));
  }

  /** The objects in the trash, or those of them that were at `address`. */
  kept(address?: string): KeptRecord[] {
    return this.withLabel(address === undefined ? 'kept' : `kept at ${address}`) as KeptRecord[];
  }

  /** Leaves out the keys that no record has. */
  edgesTo(keys: readonly string[]): StoredObject['edges'] {
    return keys.flatMap((key) => this.get(key) ?? []).map(({ address, key }) => ({ address, key }));
  }

  partsOf(owner: string): StoredObject[] {
    return this.withLabel(`of ${owner}`);
  }

  withId(kind: string, id: string): StoredObject[] {
    return this.withLabel(`id ${id}`).filter((record) => record.kind === kind);
  }

  /** The records of other kinds that track the same object, as a volume does once it has imported an inline disk. */
  aliasesOf({ id, kind, connection }: StoredObject, catalog: Catalog): StoredObject[] {
    const family = (name: string) => catalog.kind(name).meta.sameObjectsAs ?? name;
    return this.withLabel(`id ${id}`).filter(
      (other) =>
        other.kind !== kind &&
        !other.kept &&
        sameHost(other.connection, connection) &&
        family(other.kind) === family(kind),
    );
  }

  /** Like `withId`, but for one host. An id such as a path can repeat across hosts. */
  onHost(connection: Connection, kind: string, id: string): StoredObject[] {
    return this.withId(kind, id).filter((record) => sameHost(record.connection, connection));
  }

  /** The commit that turns `before` into these records. */
  since(before: readonly StoredObject[]): Required<Pick<Commit, 'put' | 'remove'>> {
    const stored = new Map(before.map((record) => [record.key, record]));
    return {
      put: this.all().filter((record) => !equal(record, stored.get(record.key))),
      remove: [...stored.keys()].filter((key) => !this.byKey.has(key)),
    };
  }
}
