import { isMap, Secret, type Value, type ValueMap } from '../../../model/value.ts';
import { own } from '../../../util/json.ts';
import type { Call, Topic } from './definition.ts';

function layers(call: Call): ValueMap[] {
  return call
    .spread()
    .map((item) => call.inspect(item))
    .flatMap((item) => (item === null ? [] : [call.map(0, item)]));
}

function mergeDeeply(call: Call, maps: readonly ValueMap[]): ValueMap {
  const merged = new Map<string, Value>();
  const mayBeMap = (value: Value) => typeof (value instanceof Secret ? value.reveal() : value) === 'object';
  for (const [key, value] of maps.flatMap((map) => Object.entries(map))) {
    call.caller.spend(1);
    const earlier = merged.get(key) ?? null;
    const both =
      earlier !== null && mayBeMap(earlier) && mayBeMap(value) ? [call.inspect(earlier), call.inspect(value)] : [];
    merged.set(key, both.length > 0 && both.every(isMap) ? mergeDeeply(call, both) : value);
  }
  return Object.fromEntries(merged);
}

export const maps: Topic = {
  title: 'Maps',
  functions: {
    merge: {
      parameters: 'maps...',
      description: 'One map from several, or from a list of them. Later keys win, and null counts as empty.',
      examples: [
        ['merge({"a": 1, "b": 1}, {"b": 2})', { a: 1, b: 2 }],
        ['merge(["a", "b"].map(k, {k: upper(k)}))', { a: 'A', b: 'B' }],
      ],
      shallow: true,
      call: (call) => Object.fromEntries(layers(call).flatMap((map) => Object.entries(map))),
    },
    deepmerge: {
      parameters: 'maps...',
      description: 'Like `merge`, but maps under the same key are merged too.',
      examples: [['deepmerge({"cpu": {"a": 1}}, {"cpu": {"b": 2}})', { cpu: { a: 1, b: 2 } }]],
      shallow: true,
      call: (call) => mergeDeeply(call, layers(call)),
    },
    keys: {
      parameters: 'map',
      description: 'The keys, sorted.',
      examples: [['keys({"b": 1, "a": 2})', ['a', 'b']]],
      shallow: true,
      call: (call) => Object.keys(call.map(0)).sort(),
    },
    values: {
      parameters: 'map',
      description: 'The values, in the order of `keys`.',
      examples: [['values({"b": 1, "a": 2})', [2, 1]]],
      shallow: true,
      call: (call) => {
        const map = call.map(0);
        return Object.keys(map)
          .sort()
          .map((key) => map[key] ?? null);
      },
    },
    lookup: {
      parameters: 'map, key, fallback?',
      description: 'The value of a key, or else the fallback, or else null.',
      examples: [['lookup({"a": 1}, "b", 0)', 0]],
      shallow: true,
      call: (call) => own(call.map(0), call.text(1)) ?? call.value(2),
    },
    zipmap: {
      parameters: 'keys, values',
      description: 'A map from a list of keys and a list of values.',
      examples: [['zipmap(["a", "b"], [1, 2])', { a: 1, b: 2 }]],
      shallow: true,
      call: (call) => {
        const [keys, values] = [call.list(0), call.list(1)];
        if (keys.length !== values.length) call.fail('the lists differ in size', 'Give one value for each key.');
        return Object.fromEntries(keys.map((key, at) => [call.text(0, call.inspect(key)), values[at] ?? null]));
      },
    },
  },
};
