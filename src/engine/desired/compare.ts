import { follow } from '../../manifest/schema/walk.ts';
import { isWithin } from '../../model/address.ts';
import type { Effect, FieldChange, Kind, Observation, Rule } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { own } from '../../util/json.ts';
import { awaitsOwner } from '../records/transitions.ts';
import type { Desired } from './desired.ts';
import { diff, revert, ruleFor } from './diff.ts';
import type { Spec } from './resource-values.ts';

export interface JudgedChange extends FieldChange {
  readonly effect: Exclude<Effect, 'ignore'>;
  /** It takes a move by a copy, whose cost only the hosts can tell. */
  readonly copies?: true;
}

export interface Comparison {
  readonly changes: readonly JudgedChange[];
  /** The desired spec, with the old values where changes are ignored. */
  readonly spec: Spec;
}

/**
 * The ways in which a user may write the path of a field: `config["a.b"]` and `config.a.b`. For a derived field, these
 * are the fields that it is derived from.
 */
export function spellings(kind: Kind, path: FieldChange['path']): readonly string[] {
  return ruleFor(kind, path[0])?.from ?? [follow(kind.meta.schema, path).text, path.join('.')];
}

function isIgnored({ kind, lifecycle }: Desired, { path }: FieldChange): boolean {
  return lifecycle.ignore_changes.some(
    (scope) => scope === path[0] || spellings(kind, path).some((spelling) => isWithin(spelling, scope)),
  );
}

/** The flag counts until an apply has turned it off, so that the manifest from before it takes a rename or a move back. */
export function keepsData({ lifecycle, keepsData }: Desired, record: StoredObject): boolean {
  return record.phase !== 'creating' && (lifecycle.keep_data || !!keepsData || !!record.lifecycle.keepData);
}

function effectOf(
  desired: Desired,
  change: FieldChange,
  seen: Observation | undefined,
  record: StoredObject,
): Effect | 'copy' {
  const { kind, spec: wanted } = desired;
  const rule = ruleFor(kind, change.path[0]);
  if (!rule) return 'ignore';
  const judge = (given: Rule['keepingData'] = 'replace') =>
    typeof given === 'function' ? given(change, seen, record.spec, wanted[String(change.path[0])]) : given;
  const usual = judge(rule.effect);
  const mayKeep = usual === 'replace' || (typeof usual === 'object' && usual.unlessKeepingData);
  const effect = mayKeep && keepsData(desired, record) && !awaitsOwner(record) ? judge(rule.keepingData) : usual;
  return effect === 'restart' && seen && kind.machine?.isStopped(seen) ? 'none' : effect;
}

/** The applied spec, with what others have changed on the host since, so that an update leaves that as it is. */
export function specAsSeen(kind: Kind, { spec }: StoredObject, seen: Observation): Spec {
  const drift = diff(kind, spec, [spec], seen.values).filter(
    ({ path }) => ruleFor(kind, path[0])?.effect !== 'replace',
  );
  return revert(kind, spec, drift);
}

/** Every spec that may have left values on the host: the last applied, and those of unfinished updates. */
export function formerSpecs(record: StoredObject): StoredObject['spec'][] {
  return [record.spec, ...(record.unfinished?.specs ?? [])];
}

/** Finds the changes and their effects. Without `seen`, the comparison is with the spec that was last applied. */
export function compare(desired: Desired, record: StoredObject, seen: Observation | undefined): Comparison {
  const { owed } = record.unfinished ?? {};
  const judge = (spec: Spec, values: Spec | undefined, neverIgnored: readonly (Effect | 'copy')[] = []): Comparison => {
    const changes: JudgedChange[] = [];
    const ignored: FieldChange[] = [];
    for (const change of diff(desired.kind, spec, formerSpecs(record), values)) {
      const effect = effectOf(desired, change, seen, record);
      if (
        effect === 'ignore' ||
        (isIgnored(desired, change) &&
          !neverIgnored.includes(effect) &&
          own(owed, String(change.path[0])) === undefined)
      )
        ignored.push(change);
      else changes.push(effect === 'copy' ? { ...change, effect: 'none', copies: true } : { ...change, effect });
    }
    return { changes, spec: revert(desired.kind, spec, ignored) };
  };
  if (record.phase !== 'creating') return judge(owed ? { ...desired.spec, ...owed } : desired.spec, seen?.values);
  // The host's values mean nothing until every step of the create has finished.
  const sinceCreate = judge(desired.spec, undefined);
  // `ignore_changes` leaves a field alone once it has been set. An interrupted create may still have to set it.
  return record.createFinished ? judge(sinceCreate.spec, seen?.values, ['none', 'live', 'restart']) : sinceCreate;
}
