/** Which kept objects a plan may bring back, and for which resource. */
import type { StoredObject } from '../../../state/records.ts';
import { groupBy } from '../../../util/json.ts';
import type { Desired } from '../../desired/desired.ts';
import type { Catalog } from '../../providers/catalog.ts';
import type { Reconciled } from '../../records/reconcile-records.ts';
import type { KeptRecord } from '../../records/record-index.ts';
import { type WayBack, wantedAt } from './way-back.ts';

export interface RestoreRequest {
  /** From `--restore`. */
  readonly restore?: boolean;
  readonly wayBack?: WayBack;
}

export const isKept = (record: StoredObject | undefined): record is KeptRecord => record?.kept !== undefined;

const partKey = ({ address, owner = '' }: Pick<StoredObject, 'address' | 'owner'>) => address.slice(owner.length);

export class RestoreCandidates {
  /** By the key of each kept record that the plan restores, the address that it comes back to. */
  readonly taken = new Map<string, string>();
  private readonly needed: ReadonlySet<string>;
  private readonly byMarkedAddress: ReadonlyMap<string, KeptRecord[]>;
  private readonly sharedByName: ReadonlyMap<unknown, KeptRecord[]>;

  constructor(
    private readonly reconciled: Reconciled,
    private readonly catalog: Catalog,
    private readonly request: RestoreRequest,
  ) {
    const all = reconciled.records.kept();
    this.needed = new Set(all.flatMap(({ kind, kept }) => (catalog.kind(kind).trash?.inside ? [] : kept.needs)));
    this.byMarkedAddress = groupBy(all, ({ markedAddress }) => markedAddress);
    this.sharedByName = groupBy(
      all.filter((record) => this.isShared(record) && record.spec.name !== undefined),
      ({ spec }) => spec.name,
    );
  }

  /** Like a pool or a base image, it is as good as a new one, which would often need its name. */
  private isShared({ owner, key, kind }: KeptRecord): boolean {
    return !owner && (this.needed.has(key) || !!this.catalog.kind(kind).trash?.onlyIfNeeded);
  }

  /** The record that an undo wants at this address. */
  wanted(address: string): StoredObject | undefined {
    const { wayBack } = this.request;
    return wayBack && wantedAt(address, wayBack, this.reconciled.records);
  }

  /** Whether it comes back in place of a new object. An interrupted keep is called off, as an interrupted delete is. */
  mayRestore(record: KeptRecord): boolean {
    const isHalfKept = [record, ...this.partsOf(record)].some(({ kept }) => kept?.unfinished);
    return !!this.request.restore || isHalfKept || this.isShared(record);
  }

  private partsOf({ kept }: KeptRecord): StoredObject[] {
    return kept.needs.flatMap((key) => this.reconciled.records.get(key) ?? []).filter(({ owner }) => owner);
  }

  /** The part of a kept machine. It is out of the trash already if a restore was interrupted. */
  partFor(owner: KeptRecord, desired: Desired): StoredObject[] {
    return this.partsOf(owner).filter((part) => partKey(part) === partKey(desired));
  }

  /** A part of a kept machine serves no other. */
  isSpokenFor({ key, owner }: StoredObject): boolean {
    return owner !== undefined && this.needed.has(key);
  }

  /** The newest comes first. `former` gives the addresses that the resource may have moved from. */
  at({ address, owner, spec }: Desired, former: () => readonly string[] = () => []): KeptRecord[] {
    const { records } = this.reconciled;
    if (this.byMarkedAddress.size === 0) return [];
    const found = new Set([
      ...[address, ...former()].flatMap((one) => records.kept(one)),
      ...(this.byMarkedAddress.get(address) ?? []),
      ...(this.sharedByName.get(spec.name) ?? []),
    ]);
    return [...found]
      .filter((record) => !record.owner === !owner && !this.isSpokenFor(record))
      .filter(({ key }) => (this.taken.get(key) ?? address) === address)
      .sort((a, b) => b.kept.since - a.kept.since);
  }
}
