import { isList, isMap, Lazy, Secret, type Value } from '../../../model/value.ts';
import { order, same } from '../operators.ts';
import type { Call, Topic } from './definition.ts';

function sizeOf(call: Call): number {
  const value = call.value(0);
  if (isList(value)) return value.length;
  if (isMap(value) || value instanceof Lazy) return (value instanceof Lazy ? value.keys() : Object.keys(value)).length;
  return typeof value === 'string' ? [...value].length : call.expected('text, a list or a map', value, 0);
}

function range(call: Call): number[] {
  const [start, end] = call.has(1) ? [call.integer(0), call.integer(1)] : [0, call.integer(0)];
  const step = call.has(2) ? call.integer(2) : 1;
  if (step === 0) call.fail('the step is 0', 'Use 1 to count up, or -1 to count down.');
  const length = Math.max(0, Math.ceil((end - start) / step));
  call.caller.spend(length);
  return Array.from({ length }, (_, at) => start + at * step);
}

function flattened(call: Call, items: readonly Value[]): Value[] {
  return items.flatMap((item) => {
    // Leave a secret scalar wrapped, so that it does not make the whole list a secret.
    if (item instanceof Secret && typeof item.reveal() !== 'object') return [item];
    const value = call.inspect(item);
    return isList(value) ? flattened(call, value) : [value];
  });
}

/** Returns a string that is the same for equal values, whatever the order of their keys. */
function identity(value: Value): string {
  return JSON.stringify(value, (_, item: Value) =>
    isMap(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => order(a, b))) : item,
  );
}

function product(call: Call): Value[][] {
  const factors = call.values.map((_, at) => call.list(at));
  let rows: Value[][] = [[]];
  for (const factor of factors) {
    call.caller.spend(rows.length * factor.length * factors.length);
    rows = rows.flatMap((row) => factor.map((item) => [...row, item]));
  }
  return rows;
}

export const lists: Topic = {
  title: 'Lists',
  functions: {
    size: {
      parameters: 'value',
      description: 'The number of items, keys or characters.',
      examples: [['size([1, 2])', 2]],
      aliases: ['length'],
      shallow: true,
      call: sizeOf,
    },
    range: {
      parameters: 'start?, end, step?',
      description: 'The whole numbers from `start` (or 0) up to, and without, `end`.',
      examples: [
        ['range(3)', [0, 1, 2]],
        ['range(10, 0, -5)', [10, 5]],
      ],
      call: range,
    },
    concat: {
      parameters: 'lists...',
      description: 'One list after another, as `+` does. Null counts as empty.',
      examples: [['concat([1], null, [2, 3])', [1, 2, 3]]],
      shallow: true,
      call: (call) => call.values.flatMap((value, at) => (value === null ? [] : call.list(at))),
    },
    flatten: {
      parameters: 'list',
      description: 'The items of all nested lists, in one.',
      examples: [['flatten([[1, [2]], 3])', [1, 2, 3]]],
      shallow: true,
      call: (call) => flattened(call, call.list(0)),
    },
    compact: {
      parameters: 'list',
      description: 'Without nulls and empty text.',
      examples: [['compact(["a", "", null])', ['a']]],
      shallow: true,
      call: (call) => call.list(0).filter((item) => call.inspect(item) !== null && call.inspect(item) !== ''),
    },
    distinct: {
      parameters: 'list',
      description: 'Without repeats.',
      examples: [['distinct(["a", "b", "a"])', ['a', 'b']]],
      aliases: ['toset'],
      call: (call) => [...new Map(call.list(0).map((item) => [identity(item), item])).values()],
    },
    contains: {
      parameters: 'holder, item',
      description: 'Whether a list has an item, a map has a key, or text has a part.',
      examples: [
        ['contains(["a"], "a")', true],
        ['"ubuntu-24".contains("deb")', false],
      ],
      call: (call) => {
        const holder = call.value(0);
        if (isList(holder)) return holder.some((item) => same(item, call.value(1)));
        return isMap(holder) ? Object.hasOwn(holder, call.text(1)) : call.text(0).includes(call.text(1));
      },
    },
    indexOf: {
      parameters: 'holder, item',
      description: 'The first position of an item in a list or of a part in text, or -1.',
      examples: [['["a", "b"].indexOf("b")', 1]],
      call: (call) => {
        const holder = call.value(0);
        if (isList(holder)) return holder.findIndex((item) => same(item, call.value(1)));
        const at = call.text(0).indexOf(call.text(1));
        return at < 0 ? at : [...call.text(0).slice(0, at)].length;
      },
    },
    element: {
      parameters: 'list, index',
      description: 'An item by position, starting over past the end. -1 is the last.',
      examples: [['element(["a", "b"], 3)', 'b']],
      shallow: true,
      call: (call) => {
        const list = call.list(0);
        if (list.length === 0) call.fail('the list is empty', 'Check its size first.');
        return list.at(call.integer(1) % list.length) ?? null;
      },
    },
    slice: {
      parameters: 'list, start, end?',
      description: 'The items from `start` up to `end`. Negative positions count from the end.',
      examples: [['slice([1, 2, 3], 1)', [2, 3]]],
      shallow: true,
      call: (call) => call.list(0).slice(call.integer(1), call.has(2) ? call.integer(2) : undefined),
    },
    sort: {
      parameters: 'list',
      description: 'Numbers by size, or text by character.',
      examples: [['sort([10, 9])', [9, 10]]],
      call: (call) => call.list(0).toSorted(order),
    },
    reverse: {
      parameters: 'list',
      description: 'Back to front.',
      examples: [['reverse([1, 2])', [2, 1]]],
      shallow: true,
      call: (call) => call.list(0).toReversed(),
    },
    setproduct: {
      parameters: 'lists...',
      description: 'Every way to take one item from each list.',
      examples: [
        [
          'setproduct(["a", "b"], [1])',
          [
            ['a', 1],
            ['b', 1],
          ],
        ],
      ],
      shallow: true,
      call: product,
    },
  },
};
