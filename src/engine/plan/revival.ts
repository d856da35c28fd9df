/** Finds what an unfinished delete or replacement has left intact, for a manifest that wants it back. */

import { isCurrent, isManaged, type StoredObject } from '../../state/records.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import type { RecordIndex } from '../records/record-index.ts';
import { partsHeldBy, withItsParts, withUnfinished } from '../records/transitions.ts';
import type { Decision } from './decide.ts';

/** One life of a resource: its record, then those of its owned parts. Some of the objects may be gone. */
export type Incarnation = readonly StoredObject[];

function isIntact({ key, phase }: StoredObject, { presenceByKey }: Reconciled): boolean {
  const presence = presenceByKey.get(key);
  if (phase === 'creating') return false;
  return presence?.state === 'hidden' || (presence?.state === 'present' && !presence.observation.beingDeleted);
}

/** Returns the record as current, with an unfinished update, so that the plan shows it and apply checks the host. */
function asCurrent({ deposed, withdrawn, deleting, ...record }: StoredObject): StoredObject {
  return { ...record, unfinished: withUnfinished(record, deleting ? { afterDelete: true } : {}) };
}

function withoutOwnerTaint(record: StoredObject): StoredObject {
  return { ...record, taint: record.taint === 'owner' ? undefined : record.taint };
}

/** The record as it would be if its delete or replacement were called off. Unchanged if there is none, or it is too late. */
export function revived(record: StoredObject, reconciled: Reconciled): StoredObject {
  const canReturn = record.deleting ? isIntact(record, reconciled) : record.deposed;
  return canReturn ? asCurrent(record) : record;
}

/** The deposed objects at an address that were once whole, the newest first. */
export function deposedAt(address: string, { records }: Reconciled): StoredObject[] {
  return records
    .at(address)
    .filter(({ deposed, phase, movedTo }) => deposed && phase !== 'creating' && !movedTo)
    .reverse();
}

/** Whether a part is in use by another incarnation of its owner than `owner`. Duplicates and traces do not count. */
function servesAnother(part: StoredObject, owner: StoredObject | undefined, { records }: Reconciled): boolean {
  if (records.kept(part.owner ?? '').some(({ kept }) => kept.needs.includes(part.key))) return true;
  return records
    .at(part.owner ?? '')
    .filter((other) => other.key !== owner?.key)
    .filter((other) => isCurrent(other) || other.withdrawn || (other.deposed && other.phase !== 'creating'))
    .some((other) => partsHeldBy(other, records).includes(part));
}

/** The records at a part's address that `owner` can use, the best first: those that it holds, then an unused one. */
export function partsFor(owner: StoredObject | undefined, address: string, reconciled: Reconciled): StoredObject[] {
  const { records } = reconciled;
  const held = owner ? partsHeldBy(owner, records).filter((part) => part.address === address) : [];
  const current = records.current(address);
  const isUnused = current && !held.includes(current) && !servesAnother(current, owner, reconciled);
  return [...held.filter(({ deposed, phase }) => !deposed || phase !== 'creating'), ...(isUnused ? [current] : [])].map(
    (part) => revived(part, reconciled),
  );
}

/** The incarnations at an address whose owner is deleted, or partly deleted, as they were before the delete. */
export function deletedAt(address: string, reconciled: Reconciled): Incarnation[] {
  const { records } = reconciled;
  const goingNow = records
    .at(address)
    .filter(
      (record) => record.deleting && record.phase !== 'creating' && !record.movedTo && !isIntact(record, reconciled),
    )
    .map((record) => withItsParts(record, records));
  const gone = records.partsOf(address).flatMap(({ formerOwner }) => (formerOwner ? [formerOwner] : []));
  const distinct = new Map([...goingNow, ...gone].map((incarnation) => [incarnation[0]?.key, incarnation]));
  return [...distinct.values()]
    .filter((incarnation) => incarnation.length > 1)
    .map((incarnation) =>
      incarnation.map((record) => ({
        ...asCurrent(withoutOwnerTaint(record)),
        // The resource may have been moved since.
        address: address + record.address.slice((record.owner ?? record.address).length),
      })),
    );
}

/** The parts of a deleted incarnation that are still intact, ready to serve a new owner. */
export function survivorsOf(incarnation: Incarnation, reconciled: Reconciled): StoredObject[] {
  return incarnation
    .slice(1)
    .flatMap(({ key }) => reconciled.records.get(key) ?? [])
    .filter((part) => isManaged(part) && isIntact(part, reconciled))
    .map((part) => asCurrent(withoutOwnerTaint(part)));
}

/** Puts the records of a revived object and of its successor back as they were, if the plan leaves it out after all. */
export function undoRevival({ revivedFrom, displaced }: Decision, records: RecordIndex): void {
  for (const before of revivedFrom ? [revivedFrom, ...(displaced ? [displaced] : [])] : [])
    records.put({ ...before, startedWith: records.get(before.key)?.startedWith });
}
