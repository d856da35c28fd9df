import type { Topic } from './definition.ts';

export const macros: Topic = {
  title: 'Loops and bindings',
  functions: {
    map: {
      parameters: 'items, x, condition?, result',
      description: 'A list with one result for each item, or for each key of a map.',
      examples: [
        ['[1, 2].map(n, n * 10)', [10, 20]],
        ['[1, 2, 3].map(n, n > 1, n * 10)', [20, 30]],
      ],
    },
    filter: {
      parameters: 'items, x, condition',
      description: 'The items, or keys, for which the condition holds.',
      examples: [['[1, 2, 3].filter(n, n != 2)', [1, 3]]],
    },
    all: {
      parameters: 'items, x, condition',
      description: 'Whether the condition holds for every item.',
      examples: [['[1, 2].all(n, n > 1)', false]],
    },
    exists: {
      parameters: 'items, x, condition',
      description: 'Whether the condition holds for any item.',
      examples: [['[1, 2].exists(n, n > 1)', true]],
    },
    exists_one: {
      parameters: 'items, x, condition',
      description: 'Whether the condition holds for exactly one item.',
      examples: [['[1, 2].exists_one(n, n > 0)', false]],
    },
    sortBy: {
      parameters: 'items, x, key',
      description: 'The items in the order of their keys.',
      examples: [['["ccc", "a", "bb"].sortBy(s, size(s))', ['a', 'bb', 'ccc']]],
    },
    transformList: {
      parameters: 'items, key, value, condition?, result',
      description: 'Like `map`, with both the key (or index) and the value at hand.',
      examples: [['["a", "b"].transformList(i, s, s + string(i))', ['a0', 'b1']]],
    },
    transformMap: {
      parameters: 'items, key, value, condition?, result',
      description: 'A map with the same keys and new values, without those that fail the condition.',
      examples: [['{"a": 1, "b": 2}.transformMap(k, v, v > 1, v * 10)', { b: 20 }]],
    },
    bind: {
      parameters: 'cel, x, value, result',
      description: 'Names a value within one expression.',
      examples: [['cel.bind(n, 2 + 3, n * n)', 25]],
    },
  },
};
