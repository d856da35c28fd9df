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

/** What a loop needs from the interpreter. `bound` holds the loop's variables. */
export interface LoopInterpreter {
  run(node: ASTNode, bound: ValueMap): Value;
  /** Returns undefined if the condition is unknown. */
  test(node: ASTNode, bound: ValueMap): boolean | undefined;
  explore(nodes: readonly ASTNode[], bound: ValueMap): Unknown;
  undecided(candidates: Value): Unknown;
  open(value: Value): Value;
}

interface Iteration {
  readonly key: string | number;
  /** An item of a list, or a key of a map. */
  readonly item: Value;
  readonly bound: ValueMap;
}

function iterationsOver(collection: Value, { method, variables }: Binding, secret: boolean): Iteration[] {
  const [first = '', second] = variables;
  // Bind the items of a secret collection as secrets, so that no error from inside the loop quotes them.
  const guarded = (value: Value) => (secret ? new Secret(value) : value);
  const iteration = (key: string | number, item: Value, value: () => Value): Iteration => ({
    key,
    item,
    bound: second === undefined ? { [first]: guarded(item) } : { [first]: guarded(key), [second]: guarded(value()) },
  });
  if (isList(collection)) return collection.map((item, at) => iteration(at, item, () => item));
  if (isMap(collection))
    return Object.keys(collection).map((key) => iteration(key, key, () => collection[key] ?? null));
  if (collection instanceof Lazy)
    return collection.keys().map((key) => iteration(key, key, () => collection.get(key) ?? null));
  throw new UserError(`cannot use ${method} on ${typeName(collection)}`, 'Give it a list or a map.');
}

const TESTS = ['filter', 'all', 'exists', 'exists_one'];

/** Runs a loop such as `map` or `filter` over `subject`. */
export function comprehend(binding: Binding, subject: Value, loop: LoopInterpreter): Value {
  const { method, variables, bodies } = binding;
  const collection = loop.open(subject);
  if (collection instanceof Unknown)
    return loop.explore(bodies, Object.fromEntries(variables.map((name) => [name, UNKNOWN])));
  const condition = TESTS.includes(method) || bodies.length > 1 ? bodies[0] : undefined;
  const result = bodies.at(-1) as ASTNode;
  let iterations = iterationsOver(collection, binding, subject instanceof Secret);

  if (condition) {
    const verdicts: (boolean | undefined)[] = [];
    for (const { bound } of iterations) {
      const verdict = loop.test(condition, bound);
      // Stop early only if no earlier item was unknown. Otherwise apply could go on to read a resource that the plan
      // recorded no dependency on.
      const decisive = (method === 'all' && verdict === false) || (method === 'exists' && verdict === true);
      if (decisive && !verdicts.includes(undefined)) return method === 'exists';
      verdicts.push(verdict);
    }
    if (verdicts.includes(undefined)) {
      for (const { bound } of iterations) loop.explore(bodies.slice(1), bound);
      return loop.undecided(collection);
    }
    iterations = iterations.filter((_, at) => verdicts[at]);
  }

  if (method === 'filter') return iterations.map(({ item }) => item);
  if (TESTS.includes(method)) return method === 'exists_one' ? iterations.length === 1 : method === 'all';
  const results = iterations.map(({ bound }) => loop.run(result, bound));
  if (method === 'transformMap') return Object.fromEntries(iterations.map(({ key }, at) => [key, results[at] ?? null]));
  if (method !== 'sortBy') return results;
  const ranked = iterations.map(({ item }, at) => ({ item, rank: loop.open(results[at] ?? null) }));
  if (ranked.some(({ rank }) => rank instanceof Unknown)) return loop.undecided(collection);
  return ranked.sort((a, b) => order(a.rank, b.rank)).map(({ item }) => item);
}
