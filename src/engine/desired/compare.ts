import { follow } from '../../manifest/schema/walk.ts';
import { isWithin } from '../../model/address.ts';
import type { Effect, FieldChange, Kind, Observation } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import type { Desired } from './desired.ts';
import { diff, revert, ruleFor } from './diff.ts';
import type { Spec } from './resource-values.ts';

export interface JudgedChange extends FieldChange {
  readonly effect: Exclude<Effect, 'ignore'>;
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

function effectOf(
  { kind, spec: wanted }: Desired,
  change: FieldChange,
  seen: Observation | undefined,
  { spec }: StoredObject,
): Effect {
  const rule = ruleFor(kind, change.path[0]);
  if (!rule) return 'ignore';
  const field = wanted[String(change.path[0])];
  const effect = typeof rule.effect === 'function' ? rule.effect(change, seen, spec, field) : rule.effect;
  return effect === 'restart' && seen && kind.machine?.isStopped(seen) ? 'none' : effect;
}

/** Every spec that may have left values on the host: the last applied, and those of unfinished updates. */
export function formerSpecs(record: StoredObject): StoredObject['spec'][] {
  return [record.spec, ...(record.unfinished?.specs ?? [])];
}

/** Finds the changes and their effects. Without `seen`, the comparison is with the spec that was last applied. */
export function compare(desired: Desired, record: StoredObject, seen: Observation | undefined): Comparison {
  const judge = (spec: Spec, values: Spec | undefined, neverIgnored: readonly Effect[] = []): Comparison => {
    const changes: JudgedChange[] = [];
    const ignored: FieldChange[] = [];
    for (const change of diff(desired.kind, spec, formerSpecs(record), values)) {
      const effect = effectOf(desired, change, seen, record);
      if (effect === 'ignore' || (isIgnored(desired, change) && !neverIgnored.includes(effect))) ignored.push(change);
      else changes.push({ ...change, effect });
    }
    return { changes, spec: revert(desired.kind, spec, ignored) };
  };
  if (record.phase !== 'creating') return judge(desired.spec, seen?.values);
  // The host's values mean nothing until every step of the create has finished.
  const sinceCreate = judge(desired.spec, undefined);
  // `ignore_changes` leaves a field alone once it has been set. An interrupted create may still have to set it.
  return record.createFinished ? judge(sinceCreate.spec, seen?.values, ['none', 'live', 'restart']) : sinceCreate;
}
