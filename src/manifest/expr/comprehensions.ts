import type { ASTNode } from '@marcbachmann/cel-js';
import {
  isList,
  isMap,
  Lazy,
  Secret,
  typeName,
  UNKNOWN,
  Unknown,
  type Value,
  type ValueMap,
} from '../../model/value.ts';
import { UserError } from '../../util/errors.ts';
import { order } from './operators.ts';
import type { Binding } from './syntax.ts';

/** The interpreter, with the loop's variables bound as given. */
export interface Looping {
  run(node: ASTNode, bound: ValueMap): Value;
  /** Undefined while the condition is unknown. */
  test(node: ASTNode, bound: ValueMap): boolean | undefined;
  explore(nodes: readonly ASTNode[], bound: ValueMap): Unknown;
  undecided(candidates: Value): Unknown;
  open(value: Value): Value;
}

interface Turn {
  readonly key: string | number;
  /** An item of a list, or a key of a map. */
  readonly item: Value;
  readonly bound: ValueMap;
}

function turnsOver(collection: Value, { method, variables }: Binding, secret: boolean): Turn[] {
  const [first = '', second] = variables;
  // Bound as secrets, so that no message from inside the loop quotes them.
  const guarded = (value: Value) => (secret ? new Secret(value) : value);
  const turn = (key: string | number, item: Value, value: () => Value): Turn => ({
    key,
    item,
    bound: second === undefined ? { [first]: guarded(item) } : { [first]: guarded(key), [second]: guarded(value()) },
  });
  if (isList(collection)) return collection.map((item, at) => turn(at, item, () => item));
  if (isMap(collection)) return Object.keys(collection).map((key) => turn(key, key, () => collection[key] ?? null));
  if (collection instanceof Lazy)
    return collection.keys().map((key) => turn(key, key, () => collection.get(key) ?? null));
  throw new UserError(`cannot use ${method} on ${typeName(collection)}`, 'Give it a list or a map.');
}

const TESTS = ['filter', 'all', 'exists', 'exists_one'];

/** Runs `map`, `filter` and their kin over the value of their subject. */
export function comprehend(binding: Binding, subject: Value, loop: Looping): Value {
  const { method, variables, bodies } = binding;
  const collection = loop.open(subject);
  if (collection instanceof Unknown)
    return loop.explore(bodies, Object.fromEntries(variables.map((name) => [name, UNKNOWN])));
  const condition = TESTS.includes(method) || bodies.length > 1 ? bodies[0] : undefined;
  const result = bodies.at(-1) as ASTNode;
  let turns = turnsOver(collection, binding, subject instanceof Secret);

  if (condition) {
    const verdicts: (boolean | undefined)[] = [];
    for (const { bound } of turns) {
      const verdict = loop.test(condition, bound);
      // Only while nothing before it is unknown, or apply could read what plan did not wait for.
      const decisive = (method === 'all' && verdict === false) || (method === 'exists' && verdict === true);
      if (decisive && !verdicts.includes(undefined)) return method === 'exists';
      verdicts.push(verdict);
    }
    if (verdicts.includes(undefined)) {
      for (const { bound } of turns) loop.explore(bodies.slice(1), bound);
      return loop.undecided(collection);
    }
    turns = turns.filter((_, at) => verdicts[at]);
  }

  if (method === 'filter') return turns.map(({ item }) => item);
  if (TESTS.includes(method)) return method === 'exists_one' ? turns.length === 1 : method === 'all';
  const results = turns.map(({ bound }) => loop.run(result, bound));
  if (method === 'transformMap') return Object.fromEntries(turns.map(({ key }, at) => [key, results[at] ?? null]));
  if (method !== 'sortBy') return results;
  const ranked = turns.map(({ item }, at) => ({ item, rank: loop.open(results[at] ?? null) }));
  if (ranked.some(({ rank }) => rank instanceof Unknown)) return loop.undecided(collection);
  return ranked.sort((a, b) => order(a.rank, b.rank)).map(({ item }) => item);
}
