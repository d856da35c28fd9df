/**
 * Resources that depend on one group have nearly the same edges. A long list of edges is therefore stored once, in a
 * row of its own, and records refer to slices of it. This is only an encoding: a record is read back as it was written.
 */

import { randomBytes } from 'node:crypto';
import type { Edge, StoredObject } from './records.ts';

/** Fewer edges than this stay in their record. */
const SHORTEST_SLICE = 8;
/** A state with no more edges than this gets no lists, since they would save little and need format 2. */
const MOST_PLAIN_EDGES = 5000;

type Slice = readonly [listKey: string, start: number, end: number];

/** A record as it is stored. */
export interface PackedRecord extends Omit<StoredObject, 'edges' | 'formerOwner'> {
  readonly edges: readonly (Edge | Slice)[];
  readonly formerOwner?: readonly PackedRecord[];
}

export interface EdgeList {
  readonly key: string;
  readonly edges: readonly Edge[];
}

const isSlice = (piece: Edge | Slice): piece is Slice => Array.isArray(piece);
const isSame = (a: Edge | undefined, b: Edge | undefined) => !!a && !!b && a.key === b.key && a.address === b.address;
const windowAt = (edges: readonly Edge[], start: number) =>
  edges
    .slice(start, start + SHORTEST_SLICE)
    .map(({ address, key }) => key ?? address)
    .join();

function listsUsedBy({ edges, formerOwner = [] }: PackedRecord): string[] {
  return [...edges.filter(isSlice).map(([key]) => key), ...formerOwner.flatMap(listsUsedBy)];
}

/** The edge lists of one state, and which records use them. */
export class EdgeLists {
  private readonly lists = new Map<string, EdgeList>();
  private readonly usedByRecord = new Map<string, readonly string[]>();
  /** Where each run of `SHORTEST_SLICE` edges occurs, in the newest list that has it. Built at the first write. */
  private windows?: Map<string, readonly [list: EdgeList, start: number]>;
  /** By list: how many pieces records have spent in this run on saying how they differ from it. */
  private readonly overhead = new Map<string, number>();
  private unwritten: EdgeList[] = [];
  private mayHaveUnused = false;
  private readonly edgeCounts = new Map<string, number>();
  private edgeTotal = 0;
  private hasUnpacked = false;

  constructor(stored: readonly EdgeList[] = []) {
    for (const list of stored) this.lists.set(list.key, list);
  }

  /** Whether the state has outgrown records that hold all of their edges, and such a record was read. */
  get needsRepacking(): boolean {
    return this.hasUnpacked && this.edgeTotal > MOST_PLAIN_EDGES;
  }

  /** Call it for every record of a batch before any is packed. */
  count({ key, edges, formerOwner = [] }: Pick<StoredObject, 'key' | 'edges' | 'formerOwner'>): void {
    const count = formerOwner.reduce((sum, owner) => sum + owner.edges.length, edges.length);
    this.edgeTotal += count - (this.edgeCounts.get(key) ?? 0);
    this.edgeCounts.set(key, count);
  }

  unpack(record: PackedRecord): StoredObject {
    this.setUses(record.key, listsUsedBy(record));
    if (record.edges.length >= SHORTEST_SLICE && !record.edges.some(isSlice)) this.hasUnpacked = true;
    const object = this.expand(record);
    this.count(object);
    return object;
  }

  private expand({ formerOwner, ...record }: PackedRecord): StoredObject {
    const pieces = record.edges.map((piece) => {
      if (!isSlice(piece)) return [piece];
      const [key, start, end] = piece;
      const edges = this.lists.get(key)?.edges ?? [];
      if (edges.length < end) throw new Error(`the dependencies of ${record.address} are missing`);
      return end - start === edges.length ? edges : edges.slice(start, end);
    });
    return {
      ...record,
      edges: pieces.length > 1 ? pieces.flat() : (pieces[0] ?? []),
      ...(formerOwner && { formerOwner: formerOwner.map((owner) => this.expand(owner)) }),
    };
  }

  pack(record: StoredObject): PackedRecord {
    const shrink = (one: StoredObject): PackedRecord => ({
      ...one,
      edges: one.edges.length < SHORTEST_SLICE ? one.edges : this.encode(one.edges),
      formerOwner: one.formerOwner?.map(shrink),
    });
    const packed = this.edgeTotal > MOST_PLAIN_EDGES ? shrink(record) : record;
    this.setUses(record.key, listsUsedBy(packed));
    return packed;
  }

  /** Notes that a record is removed. */
  forget(recordKey: string): void {
    this.count({ key: recordKey, edges: [] });
    this.setUses(recordKey, []);
  }

  private setUses(recordKey: string, listKeys: readonly string[]): void {
    if (this.usedByRecord.get(recordKey)?.some((key) => !listKeys.includes(key))) this.mayHaveUnused = true;
    if (listKeys.length > 0) this.usedByRecord.set(recordKey, listKeys);
    else this.usedByRecord.delete(recordKey);
  }

  /**
   * Starts a new list once the differences from an old one have cost as much as a new one would. So a group that has
   * changed in many places is stored once more, and not patched in the record of each dependent.
   */
  private encode(edges: readonly Edge[]): (Edge | Slice)[] {
    const pieces: (Edge | Slice)[] = [];
    for (let at = 0; at < edges.length; ) {
      const slice = this.sliceAt(edges, at);
      pieces.push(slice ?? (edges[at] as Edge));
      at += slice ? slice[2] - slice[1] : 1;
    }
    const base = pieces.find(isSlice)?.[0];
    if (base !== undefined) {
      const overhead = (this.overhead.get(base) ?? 0) + pieces.length - 1;
      this.overhead.set(base, overhead % edges.length);
      if (overhead < edges.length) return pieces;
    }
    const list = { key: `edges-${randomBytes(9).toString('base64url')}`, edges };
    this.lists.set(list.key, list);
    this.unwritten.push(list);
    this.index(list);
    return [[list.key, 0, edges.length]];
  }

  private index(list: EdgeList): void {
    for (let start = 0; start + SHORTEST_SLICE <= list.edges.length; start++)
      this.windows?.set(windowAt(list.edges, start), [list, start]);
  }

  /** A slice of a list that equals the edges from `at` on, for as long as possible. */
  private sliceAt(edges: readonly Edge[], at: number): Slice | undefined {
    if (!this.windows) {
      this.windows = new Map();
      for (const list of this.lists.values()) this.index(list);
    }
    const [list, start = 0] = this.windows.get(windowAt(edges, at)) ?? [];
    if (!list || !this.lists.has(list.key)) return undefined;
    let length = 0;
    while (isSame(edges[at + length], list.edges[start + length])) length++;
    return length < SHORTEST_SLICE ? undefined : [list.key, start, start + length];
  }

  /** The lists to write and to delete, in the same transaction as the records that were packed since the last call. */
  takeChanges(): { readonly added: readonly EdgeList[]; readonly unused: readonly string[] } {
    const unused = new Set(this.mayHaveUnused ? this.lists.keys() : []);
    for (const keys of this.usedByRecord.values()) {
      if (unused.size === 0) break;
      for (const key of keys) unused.delete(key);
    }
    for (const key of unused) this.lists.delete(key);
    this.mayHaveUnused = false;
    return { added: this.unwritten.splice(0), unused: [...unused] };
  }
}
