/** Tells a reference that only follows its target to another place from one that the manifest has changed. */
import { mapReferences, nameOf, type Reference, referencesIn } from '../../../model/reference.ts';
import { hasUnknown } from '../../../model/value.ts';
import type { StoredObject } from '../../../state/records.ts';
import { mapValues } from '../../../util/json.ts';
import { formerSpecs } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import { diff, ruleFor } from '../../desired/diff.ts';
import type { ResourceValues, Spec } from '../../desired/resource-values.ts';
import type { Catalog } from '../../providers/catalog.ts';
import type { RecordIndex } from '../../records/record-index.ts';

/** A reference of the manifest, and the applied one that it stands for. */
export interface Followed {
  readonly wanted: Reference;
  readonly former: Reference;
}

export interface FollowContext {
  readonly records: RecordIndex;
  readonly catalog: Catalog;
  valuesAt(address: string): ResourceValues | undefined;
}

/** The references whose targets this plan moves. Only a move makes the id of an existing object unknown. */
export function followingMoves({ spec }: Desired, prior: StoredObject): Followed[] {
  const moving = referencesIn(spec).filter(({ incarnation, $to }) => incarnation && hasUnknown($to));
  const applied = moving.length > 0 ? referencesIn(formerSpecs(prior)) : [];
  return moving.flatMap((wanted) => {
    const former = applied.find(({ incarnation }) => incarnation === wanted.incarnation);
    return former ? { wanted, former } : [];
  });
}

/** The references to objects that it referred to before. If it changes hosts, those have moved. */
export function sameTargets({ spec }: Desired, prior: StoredObject): Reference[] {
  const applied = referencesIn(prior.spec).map(({ incarnation }) => incarnation);
  return referencesIn(spec).filter(({ incarnation }) => incarnation && applied.includes(incarnation));
}

/** Whether the target of `wanted` is made from the same settings as that of `former`, like one image on two hosts. */
function isCounterpart({ wanted, former }: Followed, { records, catalog, valuesAt }: FollowContext): boolean {
  const [record, values] = [records.get(former.incarnation ?? ''), valuesAt(wanted.address ?? '')];
  if (record?.owner) return false;
  if (!record || !values) return nameOf(wanted) === nameOf(former);
  const kind = catalog.kind(record.kind);
  return diff(kind, values.spec, [record.spec], undefined).every((change) => {
    const field = String(change.path[0]);
    const { effect, keepingData } = ruleFor(kind, field) ?? {};
    if (keepingData || (referencesIn(change.before).length > 0 && referencesIn(change.after).length > 0)) return true;
    return (
      (typeof effect === 'function' ? effect(change, undefined, record.spec, values.spec[field]) : effect) !== 'replace'
    );
  });
}

/** For an object that moves: also the references to what the target has in place of what the source had. */
export function followingToTarget(desired: Desired, prior: StoredObject, context: FollowContext): Followed[] {
  const written = desired.kind.relocation?.carries?.(prior.spec).map(({ $to }) => $to) ?? [];
  const moving = followingMoves(desired, prior);
  const counterparts = Object.entries(desired.spec).flatMap(([field, value]) => {
    const applied = referencesIn(prior.spec[field]).filter(({ $to }) => !written.includes($to));
    const all = referencesIn(value);
    return all.flatMap((wanted): Followed | [] => {
      if (moving.some((one) => one.wanted === wanted)) return [];
      const former =
        applied.find(({ address }) => address !== undefined && address === wanted.address) ??
        applied.find((one) => nameOf(one) === nameOf(wanted)) ??
        (all.length === 1 && applied.length === 1 ? applied[0] : undefined);
      return former && isCounterpart({ wanted, former }, context) ? { wanted, former } : [];
    });
  });
  return [...moving, ...counterparts];
}

const isAlike = (a: Reference, b: Reference) => (a.address ?? a.$to) === (b.address ?? b.$to);

/** The spec as it would read if nothing had moved, for a comparison with the record. */
export function withFormerReferences(spec: Spec, followed: readonly Followed[]): Spec {
  return mapReferences(spec, (one) => followed.find(({ wanted }) => isAlike(wanted, one))?.former ?? one);
}

/** The reverse. `wanted` is the desired spec, whose references may have become known since `followed` was made. */
export function withWantedReferences(spec: Spec, followed: readonly Followed[], wanted: Spec): Spec {
  const current = referencesIn(wanted);
  return mapValues(spec, (value) =>
    mapReferences(value, (one) => {
      const pair = followed.find(({ former }) => former.$to === one.$to && isAlike(former, one));
      return (pair && current.find((other) => isAlike(other, pair.wanted))) ?? one;
    }),
  );
}
