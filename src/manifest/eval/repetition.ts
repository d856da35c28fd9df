import { instanceAddress } from '../../model/address.ts';
import { ManifestError } from '../../model/diagnostic.ts';
import {
  asBoolean,
  asNumber,
  isList,
  isMap,
  Secret,
  typeName,
  UNKNOWN,
  Unknown,
  type Value,
} from '../../model/value.ts';
import { evaluate } from '../expr/evaluate.ts';
import { type Names, withNames } from '../expr/interpreter.ts';
import { LIMITS, tooManyInstances } from '../limits.ts';
import type { Block } from '../load/declarations.ts';
import type { Node } from '../yaml/node.ts';

/** One instance of a block, after `count`, `for_each` and `when` are expanded. */
export interface Copy {
  readonly address: string;
  readonly key?: string | number;
  readonly names: Names;
  /** Its `when` is unknown. */
  readonly conditionUnknown?: boolean;
}

export interface Copies {
  readonly copies: readonly Copy[];
  /** It is unknown which instances exist. `copies` holds placeholders, so that the block can still be validated. */
  readonly undecided: boolean;
}

/** Making a copy takes about as long as this many operations of an expression. */
const OPERATIONS_PER_COPY = 10;

function knownAtPlan(key: string, node: Node, value: Value, lenient: boolean): Value {
  if (value instanceof Secret) {
    throw new ManifestError(
      `${key} cannot be sensitive`,
      node.place,
      'Addresses are shown. Derive it from other values, or use nonsensitive(…).',
    );
  }
  if (value instanceof Unknown && !lenient) {
    throw new ManifestError(
      `${key} is not known until apply, but instance keys must be known at plan`,
      node.place,
      'Derive it from variables or names, not from ids or addresses that apply will assign.',
    );
  }
  return value;
}

/** Evaluates `when`. Returns undefined if it is unknown, which only `lenient` allows. */
function isWanted(when: Node, names: Names, lenient: boolean): boolean | undefined {
  const value = knownAtPlan('when', when, evaluate(when, names), lenient);
  const wanted = asBoolean(value);
  if (wanted !== undefined || value instanceof Unknown) return wanted;
  const message = `when must be a boolean, not ${typeName(value)}`;
  throw new ManifestError(message, when.place, 'Compare it, as in ${{ vars.x != null }}.');
}

/** Applies `when` to the items of a list field. An item whose `when` is false becomes null, and is never evaluated. */
export function withWantedItems(field: Node, names: Names, lenient: boolean): Node {
  if (field.type !== 'list') return field;
  const ifWanted = (item: Node): Node => {
    const when = item.type === 'map' && item.entries.get('when');
    if (!when) return item;
    if (isWanted(when.value, names, lenient) === false) return { type: 'literal', place: item.place, value: null };
    return { ...item, entries: new Map([...item.entries].filter(([key]) => key !== 'when')) };
  };
  return { ...field, items: field.items.map(ifWanted) };
}

/** Expands `count`, `for_each` and `when`. Unknown values are an error unless `lenient` is set. */
export function repeat({ keys }: Block, base: string, names: Names, lenient: boolean): Copies {
  let undecided = false;

  const known = (key: string, node: Node, value: Value): Value => {
    undecided ||= value instanceof Unknown;
    return knownAtPlan(key, node, value, lenient);
  };

  const byCount = (node: Node): Copy[] => {
    const value = known('count', node, evaluate(node, names));
    if (value instanceof Unknown) return [{ address: `${base}[*]`, names: withNames(names, { index: UNKNOWN }) }];
    const count = asNumber(value);
    if (count === undefined || !Number.isInteger(count) || count < 0) {
      const remedy =
        typeof value === 'boolean'
          ? 'Use "when" for a condition.'
          : isList(value) || isMap(value)
            ? 'Use for_each for a list or a map.'
            : 'Give it digits, or an expression that comes to a number.';
      throw new ManifestError('count must be a whole number, 0 or more', node.place, remedy);
    }
    if (count > LIMITS.instances) throw tooManyInstances(node.place);
    return Array.from({ length: count }, (_, index) => ({
      address: instanceAddress(base, index),
      key: index,
      names: withNames(names, { index }),
    }));
  };

  const byKeys = (node: Node): Copy[] => {
    const value = known('for_each', node, evaluate(node, names));
    if (isList(value)) for (const item of value) known('for_each', node, item);
    if (undecided)
      return [{ address: `${base}[*]`, names: withNames(names, { each: { key: UNKNOWN, value: UNKNOWN } }) }];
    let entries: (readonly [string, Value])[];
    if (isMap(value)) entries = Object.entries(value);
    else if (isList(value) && value.every((item) => typeof item !== 'object')) {
      entries = value.map((item) => [String(item), item]);
    } else if (value === null) entries = [];
    else {
      const found = isList(value) ? 'a list of other things' : typeName(value);
      const remedy = "Give each item a key of its own, as in '${{ merge(list.map(x, {x.name: x})) }}'.";
      throw new ManifestError(`for_each takes a map or a list of strings, not ${found}`, node.place, remedy);
    }
    if (entries.length > LIMITS.instances) throw tooManyInstances(node.place);
    const seen = new Set<string>();
    return entries.map(([key, item]) => {
      if (seen.has(key)) throw new ManifestError(`for_each holds "${key}" twice`, node.place, 'Keys must be distinct.');
      seen.add(key);
      return { address: instanceAddress(base, key), key, names: withNames(names, { each: { key, value: item } }) };
    });
  };

  const ifWanted = (copy: Copy): Copy[] => {
    if (!keys.when) return [copy];
    const wanted = isWanted(keys.when, copy.names, lenient);
    if (wanted !== undefined) return wanted ? [copy] : [];
    undecided = true;
    return [{ ...copy, conditionUnknown: true }];
  };

  const all = keys.count ? byCount(keys.count) : keys.for_each ? byKeys(keys.for_each) : [{ address: base, names }];
  const repeated = keys.count ?? keys.for_each;
  if (repeated) names.runtime.budget.spend(0, repeated.place, all.length * OPERATIONS_PER_COPY);
  return { copies: all.flatMap(ifWanted), undecided };
}
