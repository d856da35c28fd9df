/** Turns the change of a field into what a plan may show of it. */

import { present } from '../../manifest/schema/present.ts';
import { withhold } from '../../manifest/schema/secret-fields.ts';
import { follow } from '../../manifest/schema/walk.ts';
import { type KeyPath, type PublicPath, startsWith } from '../../model/public-path.ts';
import { mentionsSecret, SENSITIVE } from '../../model/redaction.ts';
import { isReference } from '../../model/reference.ts';
import { hasUnknown, isList, isMap, NOT_YET_KNOWN, Secret, Unknown, type Value } from '../../model/value.ts';
import type { FieldChange, Kind } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { groupBy, mapValues } from '../../util/json.ts';
import { spellings } from '../desired/compare.ts';
import { matchItems, ruleFor } from '../desired/diff.ts';

/** Stands for a secret in a shown value. */
export const HIDDEN = new Secret(null);

export interface ShownItem {
  readonly change: 'kept' | 'removed' | 'added';
  readonly value: Value;
}

export interface ShownField {
  readonly path: string;
  readonly before: Value;
  /** May hold unknowns. */
  readonly after: Value;
  readonly unknown: boolean;
  /** Something is hidden. If all is, `before` and `after` are null. Otherwise they have `HIDDEN` in those places. */
  readonly sensitive: boolean;
  readonly forcesReplacement: boolean;
  /** For a list that was a list before: what becomes of each item. */
  readonly items?: readonly ShownItem[];
}

/** What a record or a desired object says of its secrets. */
export type Secrecy = Pick<StoredObject, 'sensitive' | 'publicPaths'>;

function hide(value: Value, path: KeyPath, publicPaths: readonly PublicPath[]): Value {
  if (value === null || value instanceof Unknown) return value;
  const isPublic = publicPaths.some((one) =>
    one.only === undefined
      ? startsWith(path, one.path)
      : typeof value !== 'object' && one.only === String(value) && startsWith(one.path, path),
  );
  if (isPublic && !mentionsSecret(value)) return value;
  if (!publicPaths.some((one) => one.path.length > path.length && startsWith(one.path, path))) return HIDDEN;
  if (isList(value)) return value.map((item) => hide(item, [...path, null], publicPaths));
  return isMap(value) ? mapValues(value, (item, key) => hide(item, [...path, key], publicPaths)) : HIDDEN;
}

function hasHidden(value: Value): boolean {
  return value === HIDDEN || ((isList(value) || isMap(value)) && Object.values(value).some(hasHidden));
}

/** Returns each line of `shown`, with the parts of `text` that its masks stand for. */
function maskedLines(text: string, shown: string): { line: string; withheld: string }[] {
  const [first = '', ...visible] = shown.split(SENSITIVE);
  let at = first.length;
  const parts = visible.map((next, index) => {
    const end = index === visible.length - 1 ? text.length - next.length : text.indexOf(next, at);
    const part = text.slice(at, end);
    at = end + next.length;
    return part;
  });
  let used = 0;
  return shown.split('\n').map((line) => {
    const from = used;
    used += line.split(SENSITIVE).length - 1;
    return { line, withheld: JSON.stringify(parts.slice(from, used)) };
  });
}

/** A line that changes only under a mask looks the same on both sides, so a diff of the text would leave it out. */
function noteMaskedChanges(before: unknown, was: Value, after: unknown, willBe: Value): Value {
  if (typeof before !== 'string' || typeof after !== 'string') return willBe;
  if (typeof was !== 'string' || typeof willBe !== 'string' || !willBe.includes(SENSITIVE)) return willBe;
  const former = groupBy(maskedLines(before, was), ({ line }) => line);
  return maskedLines(after, willBe)
    .map(({ line, withheld }) => {
      const alike = former.get(line);
      const counterpart = alike && (alike.length > 1 ? alike.shift() : alike[0]);
      return counterpart && counterpart.withheld !== withheld ? `${line}  (the withheld part changes)` : line;
    })
    .join('\n');
}

/** A change to something that is no field of a kind, such as a lifecycle flag or an output. */
export function showSetting(path: string, before: Value, after: Value, sensitive = false): ShownField {
  const field = { path, unknown: hasUnknown(after), sensitive, forcesReplacement: false };
  if (sensitive) return { ...field, before: null, after: null };
  const [was, willBe] = [withhold(undefined, '', before, HIDDEN), withhold(undefined, '', after, HIDDEN)];
  return { ...field, before: was, after: noteMaskedChanges(before, was, after, willBe) };
}

/** Without `former`, the old value is hidden wherever the new one would be. */
export function showField(
  kind: Kind,
  { path, before, after }: FieldChange,
  secrecy: { readonly wanted: Secrecy; readonly former?: Secrecy },
): ShownField {
  const rule = ruleFor(kind, path[0]);
  const names = [String(path[0]), ...(rule?.from ?? [])];
  const isSecretIn = (side: Secrecy | undefined) =>
    side?.sensitive.some((name) => names.includes(name)) ? side : undefined;
  const [wanted, former] = [isSecretIn(secrecy.wanted), isSecretIn(secrecy.former)];
  const keys = path.map((key, at) => (typeof key === 'number' || (at === 1 && rule?.identify) ? null : key));
  const show = (value: unknown, side: Secrecy | undefined) => {
    const { schema } = follow(kind.meta.schema, path);
    const shown = present(schema, rule?.show?.(value, path) ?? value);
    return withhold(schema, String(path.at(-1)), side ? hide(shown, keys, side.publicPaths ?? []) : shown, HIDDEN);
  };
  // If the field stops being sensitive, its new value may still be the old secret.
  const willBe = show(after, wanted ?? former);
  const was = willBe === HIDDEN && before !== undefined ? HIDDEN : show(before, former ?? wanted);
  const name = spellings(kind, path)[0] ?? '';
  const unknown = hasUnknown(isReference(after) ? after.$to : willBe);
  const sensitive = hasHidden([was, willBe]);
  const differsOnlyInSecret = typeof was === 'string' && was === willBe && was.includes(SENSITIVE);
  if (differsOnlyInSecret || (sensitive && [was, willBe].every((side) => side === null || side === HIDDEN)))
    return showSetting(name, null, null, true);

  const field = { path: name, before: was, after: willBe, unknown, sensitive, forcesReplacement: false };
  if (typeof willBe === 'string') return { ...field, after: noteMaskedChanges(before, was, after, willBe) };
  if (!rule || !Array.isArray(before) || !Array.isArray(after) || !isList(was) || !isList(willBe)) return field;
  if (was.length !== before.length || willBe.length !== after.length) return field;

  const pairs = matchItems(rule, path, before, after);
  const items = pairs.map(({ from, to }): ShownItem => {
    if (to === undefined) return { change: 'removed', value: was[from ?? 0] ?? null };
    return { change: from === undefined ? 'added' : 'kept', value: willBe[to] ?? null };
  });
  // An item that stays may have become a secret.
  const nowHidden = new Map(
    pairs.map(({ from }, at) => [from, items[at]?.value ?? null] as const).filter(([, value]) => hasHidden(value)),
  );
  return { ...field, before: was.map((item, at) => nowHidden.get(at) ?? item), items };
}

/** Puts words in the places of secret and unknown values, which JSON cannot express. */
function withPlaceholders(value: Value): Value {
  if (value instanceof Secret) return SENSITIVE;
  if (value instanceof Unknown) return NOT_YET_KNOWN;
  if (isList(value)) return value.map(withPlaceholders);
  return isMap(value) ? mapValues(value, withPlaceholders) : value;
}

/** As `plan --json` and the history have it. */
export function fieldToJson({ path, before, after, unknown, sensitive }: ShownField) {
  if (sensitive && before === null && after === null) return { path, sensitive };
  return {
    path,
    before: withPlaceholders(before),
    after: after instanceof Unknown ? undefined : withPlaceholders(after),
    unknown: unknown || undefined,
    sensitive: sensitive || undefined,
  };
}
