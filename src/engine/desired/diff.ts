import { isReference, type Reference, referencesIn, sameTarget } from '../../model/reference.ts';
import { Unknown } from '../../model/value.ts';
import type { FieldChange, Kind, Rule } from '../../sdk/index.ts';
import { equal, isRecord, own, type Path } from '../../util/json.ts';
import type { Spec } from './resource-values.ts';

/** Undefined for a transient field. */
export function ruleFor(kind: Kind, field: string | number | undefined): Rule | undefined {
  const rule = own(kind.meta.rules, String(field)) ?? 'replace';
  if (rule === 'transient') return undefined;
  return typeof rule === 'string' ? { effect: rule } : rule;
}

function byIdentity(items: unknown, key: string): Record<string, unknown> | undefined {
  if (items === undefined || items === null) return {};
  if (!Array.isArray(items) || !items.every((item) => isRecord(item) && typeof item[key] === 'string'))
    return undefined;
  return Object.fromEntries(items.map((item) => [item[key], item]));
}

function isMapLike(value: unknown): value is Record<string, unknown> | undefined {
  return value === undefined || (isRecord(value) && !isReference(value));
}

/** Compares one field three ways: what is wanted, what was last applied, and what is there. */
class FieldDiff {
  readonly changes: FieldChange[] = [];
  private readonly appliedReferences: Reference[];

  constructor(
    private readonly rule: Rule,
    applied: unknown,
  ) {
    this.appliedReferences = referencesIn(applied).filter(({ incarnation }) => incarnation);
  }

  walk(path: Path, wanted: unknown, applied: unknown, found: unknown): void {
    const actual = found ?? undefined;
    // vmctl manages only the values that the manifest sets, or used to set.
    if (wanted === undefined && (applied === undefined || actual === undefined)) return;
    const { identify } = this.rule;
    const [wantedItems, former, actualItems] =
      identify && path.length === 1
        ? [wanted, applied, actual].map((list) => byIdentity(list, identify) ?? list)
        : [wanted, applied, actual];
    const wholeItem = identify && path.length === 2 && (wanted === undefined || actual === undefined);
    if (!wholeItem && isMapLike(wantedItems) && isMapLike(actualItems)) {
      const before = isMapLike(former) ? former : undefined;
      for (const key of new Set([...Object.keys(wantedItems ?? {}), ...Object.keys(before ?? {})])) {
        this.walk(
          [...path, key],
          own(wantedItems, key) ?? undefined,
          own(before, key) ?? undefined,
          own(actualItems, key),
        );
      }
    } else if (!this.same(wanted, actual, path)) this.changes.push({ path, before: actual, after: wanted });
  }

  same(wanted: unknown, actual: unknown, path: Path): boolean {
    if (wanted instanceof Unknown) return false;
    if (isReference(wanted)) return isReference(actual) && sameTarget(wanted, actual) && !this.wasReplaced(wanted);
    if (Array.isArray(wanted) && (Array.isArray(actual) || actual === undefined)) {
      const rest: unknown[] = [...(actual ?? [])];
      if (wanted.length !== rest.length) return false;
      if (!this.rule.unordered) return wanted.every((item, at) => this.same(item, rest[at], path));
      return wanted.every((item) => {
        const at = rest.findIndex((other) => this.same(item, other, path));
        return at >= 0 && rest.splice(at, 1).length > 0;
      });
    }
    if (isRecord(wanted) && isRecord(actual)) {
      const keys = Object.keys({ ...wanted, ...actual });
      return keys.every((key) =>
        this.same(own(wanted, key) ?? undefined, own(actual, key) ?? undefined, [...path, key]),
      );
    }
    return (
      equal(wanted, actual) ||
      (wanted !== undefined && actual !== undefined && !!this.rule.same?.(wanted, actual, path))
    );
  }

  /**
   * A replacement may have the same name and id as the old target. Only the incarnation in the applied reference tells
   * them apart.
   */
  private wasReplaced({ incarnation, address, $to }: Reference): boolean {
    if (!incarnation || this.appliedReferences.some((applied) => applied.incarnation === incarnation)) return false;
    return this.appliedReferences.some((applied) => applied.address === address || applied.$to === $to);
  }
}

/**
 * Returns the differences between `wanted` and the host, ignoring those of spelling. `applied` has every spec that may
 * have left values on the host. It also supplies the fields that `seen` lacks.
 */
export function diff(kind: Kind, wanted: Spec, applied: readonly Spec[], seen: Spec | undefined): FieldChange[] {
  const changes = new Map<string, FieldChange>();
  for (const former of applied) {
    for (const field of Object.keys({ ...wanted, ...former })) {
      const found = seen?.[field] === undefined ? former[field] : seen[field];
      if (wanted[field] === found && typeof found !== 'object') continue;
      const rule = ruleFor(kind, field);
      if (!rule) continue;
      const walker = new FieldDiff(rule, former[field]);
      walker.walk([field], wanted[field], former[field], found);
      for (const change of walker.changes) changes.set(JSON.stringify(change.path), change);
    }
  }
  return [...changes.values()];
}

/** Pairs the items that a list has with those that it should have, by their positions. One without a partner changes. */
export function matchItems(
  rule: Rule,
  path: Path,
  before: readonly unknown[],
  after: readonly unknown[],
): { from?: number; to?: number }[] {
  const field = new FieldDiff(rule, undefined);
  const unmatched = new Set(before.keys());
  const removeUpTo = (end: number) =>
    [...unmatched].flatMap((from) => (from < end && unmatched.delete(from) ? { from } : []));
  const added: { to: number }[] = [];
  const pairs = after.flatMap((item, to) => {
    const from = [...unmatched].find((at) => field.same(item, before[at], path));
    if (from === undefined) {
      added.push({ to });
      return [];
    }
    unmatched.delete(from);
    return [...(rule.unordered ? [] : [...removeUpTo(from), ...added.splice(0)]), { from, to }];
  });
  return [...pairs, ...removeUpTo(before.length), ...added];
}

function setAt(holder: unknown, [key, ...rest]: Path, value: unknown, identify?: string): unknown {
  if (key === undefined) return value;
  if (identify) return Object.values(setAt(byIdentity(holder, identify), [key, ...rest], value) as object);
  const entries = isRecord(holder) ? holder : {};
  const result = { ...entries, [key]: setAt(own(entries, String(key)), rest, value) };
  return Object.fromEntries(Object.entries(result).filter(([, item]) => item !== undefined));
}

/** Returns the spec with these changes undone. */
export function revert(kind: Kind, spec: Spec, changes: readonly FieldChange[]): Spec {
  return changes.reduce((result, { path: [field = '', ...rest], before }) => {
    const value = setAt(result[field], rest, before, ruleFor(kind, field)?.identify);
    return setAt(result, [field], value) as Spec;
  }, spec);
}
