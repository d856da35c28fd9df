/** Changes to records that both reconciling and applying make. */
import { referencesIn } from '../../model/reference.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import type { Commit } from '../../state/store.ts';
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
    const { taint, deposed, deleting, intent, unfinished, id, everReady, readyFailed, ...kept } = record;
    put.push({
      ...kept,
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

function partsHeldBy(record: StoredObject, records: RecordIndex): StoredObject[] {
  const held = referencesIn([record.spec, record.unfinished?.specs]).map(({ incarnation }) => incarnation);
  return records.partsOf(record.address).filter(({ key, phase }) => held.includes(key) && phase !== 'abandoned');
}

/**
 * Returns the owned parts of a record that is being removed on purpose, tainted. They are then replaced or deleted too,
 * even if this run is killed before it reaches them.
 */
export function orphanedBy(record: StoredObject, records: RecordIndex): StoredObject[] {
  return isCurrent(record)
    ? partsHeldBy(record, records).map((part) => ({ ...part, taint: part.taint ?? 'owner' }))
    : [];
}

/**
 * Undoes a create-before-destroy whose create failed. Returns the records that make the deposed object and its parts
 * current again, and that depose the new ones.
 */
export function reinstate(address: string, records: RecordIndex): StoredObject[] {
  const isUsable = ({ deposed, deleting, everReady }: StoredObject) => deposed && !deleting && everReady;
  const old = records.at(address).findLast(isUsable);
  return (old ? [old, ...partsHeldBy(old, records).filter(isUsable)] : []).flatMap((record) => {
    const current = records.current(record.address);
    return [...(current ? [{ ...current, deposed: true }] : []), { ...record, deposed: undefined }];
  });
}
