/** Decides whether a kept object is what the manifest wants, and what must change once it is back. Pure. */
import { worst } from '../../../model/impact.ts';
import { isReference, nameOf, referencesIn } from '../../../model/reference.ts';
import { hasUnknown } from '../../../model/value.ts';
import type { Observation } from '../../../sdk/index.ts';
import type { StoredObject } from '../../../state/records.ts';
import { compare, type JudgedChange } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import { sameHost } from '../../providers/providers.ts';
import type { KeptRecord, RecordIndex } from '../../records/record-index.ts';
import { type Decision, decide } from '../decide.ts';
import { costsData, fieldNames, ignoring } from './way-back.ts';

/** The record as it was in use, at the address that it comes back to. */
export function outOfTrash(
  { kept, taint, triggers, ...record }: KeptRecord,
  { address, owner }: Desired,
): StoredObject {
  return { ...record, ...kept.was, id: kept.was.id, address, owner };
}

export function lastObservation({ id = '', seen, attributes }: StoredObject): Observation {
  return { id, values: seen, attributes };
}

interface Circumstances {
  readonly records: RecordIndex;
  /** An undo wants this very object, whatever the earlier manifest says of it. */
  readonly isWanted: boolean;
  /** From `--restore`. */
  readonly isRequested: boolean;
  /** What the plan would do without it. */
  readonly otherwise: Decision;
}

/** The manifest gives it another disk or base than the one that its data is on. */
function dropsNeed({ path }: JudgedChange, { spec, kept }: KeptRecord, desired: Desired): boolean {
  const incarnationsIn = (value: unknown) => referencesIn(value).map(({ incarnation = '' }) => incarnation);
  const field = String(path[0]);
  const wanted = incarnationsIn(desired.spec[field]);
  return incarnationsIn(spec[field]).some((key) => kept.needs.includes(key) && !wanted.includes(key));
}

/** It refers to an object without data, such as a key pair, that was deleted and is made again under the same name. */
function isRemade({ path, after }: JudgedChange, { spec }: KeptRecord, records: RecordIndex): boolean {
  return referencesIn(spec[String(path[0])]).some(
    (old) =>
      isReference(after) &&
      old.address === after.address &&
      nameOf(old) === nameOf(after) &&
      !records.get(old.incarnation ?? ''),
  );
}

/** Returns undefined if the object will not do. Otherwise the create or the replacement becomes its restore. */
export function decideRestore(
  desired: Desired,
  record: KeptRecord,
  { records, isWanted, isRequested, otherwise }: Circumstances,
): Decision | undefined {
  const { kept } = record;
  if (record.kind !== desired.kind.meta.name || !sameHost(record.connection, desired.connection)) return undefined;
  // A machine that never came up would only fail again.
  const isUnwanted = record.taint === 'manual' || (!record.everReady && !kept.unfinished);
  if (record.deleting || (isUnwanted && !isWanted)) return undefined;
  const prior = { ...outOfTrash(record, desired), triggers: isWanted ? undefined : record.triggers };
  const seen = lastObservation(prior);
  const costly = compare(desired, prior, seen).changes.filter(costsData);
  if (costly.some((change) => change.effect === 'replace' && dropsNeed(change, record, desired))) return undefined;

  // A value that is not known yet, and that no host shows, is no reason to make a blank object where there is none.
  const mayBeUnknown = isWanted || (isRequested && !otherwise.prior);
  const isAssumed = (change: JudgedChange) =>
    isRemade(change, record, records) ||
    (hasUnknown(change.after) && mayBeUnknown && seen.values[String(change.path[0])] === undefined) ||
    (!!kept.recovered && (change.before === undefined || referencesIn(change.after).length > 0));
  const lasting = costly.filter((change) => !isAssumed(change));
  if (lasting.length > 0 && !isWanted) return undefined;
  const restore = decide(ignoring(desired, costly), { ...prior, readyFailed: undefined }, seen, undefined, 'none');
  if (restore.action === 'replace') return undefined;

  const uncompared = fieldNames(
    desired,
    costly.filter((change) => isAssumed(change) && !isReference(change.after)),
  );
  const reasons = [
    kept.unfinished ? 'its move to or from the trash was interrupted' : 'it is in the trash',
    ...(uncompared.length > 0 ? [`${uncompared.join(', ')} cannot be compared, and is taken to match`] : []),
  ];
  return {
    ...otherwise,
    desired: ignoring(desired, lasting),
    reason: reasons.join('; '),
    // One that was only half kept may still be running.
    impact: worst([otherwise.impact, kept.unfinished ? restore.impact : 'none']),
    // One that `state recover` found has only a part of its spec, and shows its attributes only once it is back.
    values: kept.recovered
      ? { ...restore.values, spec: otherwise.values.spec, attributes: otherwise.values.attributes }
      : restore.values,
    restore,
    lasting: fieldNames(desired, lasting),
  };
}
