/** Changes to records that both reconciling and applying make. */

import { referencesIn } from '../../model/reference.ts';
import { isCurrent, isManaged, type StoredObject, type UnfinishedUpdate } from '../../state/records.ts';
import type { Commit } from '../../state/store.ts';
import { distinct } from '../../util/json.ts';
import type { RecordIndex } from './record-index.ts';

/**
 * Returns the commit that drops the record of an object that does not exist. While a create call may still complete,
 * the record is kept as `abandoned` instead, so that later runs look for the object.
 */
export function retire(
  record: StoredObject,
  records: RecordIndex,
  now: number,
): Required<Pick<Commit, 'put' | 'remove'>> {
  const put: StoredObject[] = [];
  const remove: string[] = [];
  if (record.openCalls > 0 && now < (record.lateUntil ?? 0)) {
    const { taint, deposed, withdrawn, deleting, intent, unfinished, id, everReady, readyFailed, ...kept } = record;
    put.push({
      ...kept,
      createFinished: undefined,
      formerOwner: undefined,
      kept: undefined,
      phase: 'abandoned',
      spent: record.spent || id !== undefined,
      done: [],
      seen: {},
      attributes: {},
    });
  } else remove.push(record.key);
  if (record.deleting || record.taint === 'manual') put.push(...orphanedBy(record, records));
  return { put, remove };
}

/** The record's unfinished update, with `more` added to it. */
export function withUnfinished({ unfinished }: StoredObject, more: Partial<UnfinishedUpdate>): UnfinishedUpdate {
  return {
    ...unfinished,
    ...more,
    specs: distinct([...(unfinished?.specs ?? []), ...(more.specs ?? [])]),
    fields: distinct([...(unfinished?.fields ?? []), ...(more.fields ?? [])]),
  };
}

/** Whether this is an owned part whose owner has not been created yet. Such a part holds nobody's data. */
export function awaitsOwner({ notes }: StoredObject): boolean {
  return notes.awaits_owner === true;
}

/** Returns the owned parts that a record refers to. Any that an unfinished update was adding come last. */
export function partsHeldBy(record: StoredObject, records: RecordIndex): StoredObject[] {
  const keys = referencesIn([record.spec, record.unfinished?.specs]).map(({ incarnation = '' }) => incarnation);
  return [...new Set(keys)]
    .flatMap((key) => records.get(key) ?? [])
    .filter((part) => part.owner === record.address && (record.kept ? part.phase !== 'abandoned' : isManaged(part)));
}

export function withItsParts(record: StoredObject, records: RecordIndex): StoredObject[] {
  return [record, ...partsHeldBy(record, records).map(({ formerOwner, ...part }) => part)];
}

/**
 * Returns the owned parts of a record that is being removed on purpose, tainted. They are then replaced or deleted too,
 * even if this run is killed before it reaches them, unless the manifest wants the deleted owner back.
 */
export function orphanedBy(record: StoredObject, records: RecordIndex): StoredObject[] {
  const wasFinished = record.phase !== 'creating';
  if (record.kept || (!wasFinished && !isCurrent(record))) return [];
  const successor = records.current(record.address);
  const shared = successor && successor.key !== record.key ? partsHeldBy(successor, records) : [];
  const formerOwner =
    wasFinished && record.deleting && !record.taint && !record.movedTo ? withItsParts(record, records) : undefined;
  // A part that is older than its unfinished owner holds the data of an earlier machine.
  const goesWithIt = (part: StoredObject) => wasFinished || record.taint === 'manual' || awaitsOwner(part);
  return partsHeldBy(record, records)
    .filter((part) => !shared.includes(part) && goesWithIt(part))
    .map((part) => ({ ...part, taint: part.taint ?? 'owner', formerOwner }));
}

export function withdraw(record: StoredObject): StoredObject {
  return { ...record, deposed: true, withdrawn: true };
}

/** Returns the records that put `record` at its address, and that depose the one which was to replace it. */
export function makeCurrent(record: StoredObject, records: RecordIndex): StoredObject[] {
  const current = records.current(record.address);
  const displaced = current && current.key !== record.key ? [withdraw(current)] : [];
  return [...displaced, record];
}

/**
 * Undoes a create-before-destroy whose create failed. Returns the records that make the deposed object and its parts
 * current again, and that depose the new ones.
 */
export function reinstate(address: string, records: RecordIndex): StoredObject[] {
  const isUsable = ({ deposed, deleting, everReady, taint, movedTo }: StoredObject) =>
    deposed && !movedTo && !deleting && everReady && taint !== 'owner';
  const old = records.at(address).findLast(isUsable);
  return (old ? [old, ...partsHeldBy(old, records).filter(isUsable)] : []).flatMap(
    ({ deposed, withdrawn, ...record }) => makeCurrent(record, records),
  );
}
