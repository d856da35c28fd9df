import type { Mark } from '../../model/mark.ts';
import type { Observation } from '../../sdk/index.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import type { JsonObject } from '../../util/json.ts';
import { RecordIndex } from './record-index.ts';
import type { Presence, RefreshedRecord } from './refresh.ts';
import { partsHeldBy, reinstate, retire } from './transitions.ts';

/** For how long an abandoned record is kept while its host cannot be read, since its create may have completed. */
const UNREADABLE_HOST_MS = 7 * 24 * 3_600_000;

/** The state, corrected by what the hosts show. Apply commits it before anything else. Plan only reads it. */
export interface Reconciled {
  readonly records: RecordIndex;
  readonly presenceByKey: ReadonlyMap<string, Presence>;
  /** By address: the records of objects that were deleted outside vmctl. */
  readonly vanished: ReadonlyMap<string, StoredObject>;
  /** The records that are dropped because another state has imported their objects, or their owners. */
  readonly takenOver: readonly Takeover[];
}

export interface Takeover {
  readonly record: StoredObject;
  readonly mark: Mark;
  /** The address of the object that has the mark: this one, or its owner. */
  readonly marked: string;
}

export function withObservation(record: StoredObject, observation: Observation): StoredObject {
  const { id, values, attributes, beingDeleted } = observation;
  // Finding the object by its token accounts for one unanswered create call.
  const openCalls = record.id === undefined ? Math.max(0, record.openCalls - 1) : record.openCalls;
  // A delete that was called off may take effect after all, if the host had received it.
  return { ...record, id, openCalls, attributes, seen: values as JsonObject, ...(beingDeleted && { deleting: true }) };
}

class Reconciler {
  readonly records: RecordIndex;
  readonly presenceByKey: Map<string, Presence>;
  readonly vanished = new Map<string, StoredObject>();
  readonly takenOver: Takeover[] = [];
  /** By key: the duplicate that was found for a record whose own object is gone. */
  readonly duplicates = new Map<string, Presence>();

  constructor(
    refreshed: readonly RefreshedRecord[],
    private readonly now: number,
  ) {
    this.records = new RecordIndex(refreshed.map(({ record }) => record));
    this.presenceByKey = new Map(refreshed.map(({ record, presence }) => [record.key, presence]));
  }

  reconcile(key: string, presence: Presence): void {
    const record = this.records.get(key);
    if (!record) return;
    if (record.phase === 'abandoned' && (presence.state === 'failed' || presence.state === 'hidden')) {
      if (this.now > (record.lateUntil ?? 0) + UNREADABLE_HOST_MS) this.records.remove(key);
    } else if (presence.state === 'absent') {
      this.retireAbsent(record, presence.duplicate);
    } else if (presence.state === 'present' && this.belongsToAnotherRecord(record, presence.observation)) {
      this.retireAbsent(record, undefined);
    } else if (presence.state === 'traces' && record.id !== undefined && !record.deleting) {
      this.keepForCleanup(record);
    } else {
      this.keep(record, presence.state === 'present' ? presence.observation : undefined);
    }
  }

  /** The parts go with their owner, since they carry no mark of their own on every platform. */
  forgetTakenOver(record: StoredObject, mark: Mark): void {
    for (const one of [record, ...partsHeldBy(record, this.records)]) {
      if (this.records.get(one.key) && !one.kept) this.takenOver.push({ record: one, mark, marked: record.address });
      this.records.remove(one.key);
    }
  }

  private isTracked({ kind, connection }: StoredObject, id: string): boolean {
    return this.records.onHost(connection, kind, id).length > 0;
  }

  /** A kind without marks searches by name, so for a record with no id it may return another record's object. */
  private belongsToAnotherRecord(record: StoredObject, { id }: Observation): boolean {
    return record.id === undefined && this.isTracked(record, id);
  }

  private retireAbsent(record: StoredObject, duplicate: Observation | undefined): void {
    const { records, now } = this;
    if (record.id !== undefined && isCurrent(record) && !record.deleting) this.vanished.set(record.address, record);
    // A `lateUntil` in the future keeps the record as abandoned, so that it can take the duplicate afterwards.
    records.apply(retire(duplicate ? { ...record, lateUntil: now + 1 } : record, records, now));
    if (duplicate) this.duplicates.set(record.key, { state: 'present', observation: duplicate });
  }

  /** The object is gone, but its create left something behind. The record is deposed, so the plan deletes that. */
  private keepForCleanup(record: StoredObject): void {
    if (isCurrent(record)) this.vanished.set(record.address, record);
    // Drop the id, so that `delete` cannot remove a new object with the same name.
    const { id, everReady, taint, unfinished, kept, ...rest } = record;
    this.records.put({ ...rest, phase: 'creating', deposed: true, spent: true, done: [] });
  }

  private keep(record: StoredObject, observation: Observation | undefined): void {
    let kept = observation ? withObservation(record, observation) : record;
    if (record.phase === 'abandoned') {
      // Its create completed after all. It is resumed, unless its token was used up or its address has been taken.
      const deposed =
        record.spent || !!record.copyOf || this.records.at(record.address).some(({ phase }) => phase !== 'abandoned');
      kept = { ...kept, phase: 'creating', deposed };
    }
    this.records.put(kept);
    if (observation && kept.openCalls > 0) this.recordDuplicates(kept, observation);
  }

  /** Adds a deposed record for each duplicate that a repeated create call made, so that the plan deletes it. */
  private recordDuplicates(record: StoredObject, observation: Observation): void {
    const ids = (observation.surplus ?? [])
      .filter((id) => id !== record.id && !this.isTracked(record, id))
      .slice(0, record.openCalls);
    for (const id of ids) {
      const key = `${record.token}:${id}`;
      this.records.put({
        ...record,
        key,
        id,
        lifecycle: { protect: false, retain: false, createFirst: false },
        phase: 'creating',
        deposed: true,
        everReady: false,
        done: [],
        openCalls: 0,
        kept: undefined,
      });
      this.presenceByKey.set(key, { state: 'present', observation: { ...observation, id } });
    }
    this.records.put({ ...record, openCalls: record.openCalls - ids.length });
  }
}

/** Records with an id come first and abandoned ones last, so an object goes to the record with the best claim to it. */
function inOrderOfClaim(refreshed: readonly RefreshedRecord[]): RefreshedRecord[] {
  const rank = ({ record }: RefreshedRecord) => (record.phase === 'abandoned' ? 2 : record.id === undefined ? 1 : 0);
  return refreshed.toSorted((a, b) => rank(a) - rank(b));
}

/** A deposed object becomes current again if its replacement is missing or failed. */
function reinstateDeposed(records: RecordIndex): void {
  for (const { address, deposed } of records.all()) {
    if (!deposed) continue;
    const current = records.current(address);
    if (!current || current.taint === 'failed') records.apply({ put: reinstate(address, records) });
  }
}

/**
 * Puts back the records of the takeovers that a run does not cover. Once one is forgotten, nothing would tell a later
 * plan that the object which the manifest declares is now another state's.
 */
export function limitTakeovers(reconciled: Reconciled, isCovered: (address: string) => boolean): Reconciled {
  const takenOver = reconciled.takenOver.filter(({ marked }) => isCovered(marked));
  for (const one of reconciled.takenOver) if (!takenOver.includes(one)) reconciled.records.put(one.record);
  return { ...reconciled, takenOver };
}

/** Corrects each record by what its host showed. Pure. */
export function reconcileRecords(refreshed: readonly RefreshedRecord[], now: number): Reconciled {
  const reconciler = new Reconciler(refreshed, now);
  const { records, presenceByKey, vanished, takenOver, duplicates } = reconciler;
  // An owner that goes must still find the records of all its parts, even of those that have vanished.
  const ownersFirst = refreshed.toSorted((a, b) => Number(!!a.record.owner) - Number(!!b.record.owner));
  for (const { record, presence } of ownersFirst)
    if (presence.state === 'foreign') reconciler.forgetTakenOver(record, presence.mark);
  for (const { record, presence } of inOrderOfClaim(ownersFirst)) reconciler.reconcile(record.key, presence);
  for (const [key, presence] of duplicates) {
    presenceByKey.set(key, presence);
    reconciler.reconcile(key, presence);
  }
  reinstateDeposed(records);
  return { records, presenceByKey, vanished, takenOver };
}
