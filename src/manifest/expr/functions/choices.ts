import { asBoolean, isList, Secret } from '../../../model/value.ts';
import type { Call, Topic } from './definition.ts';

function truths(call: Call): boolean[] {
  return call.list(0).map((item) => asBoolean(item) ?? call.expected('booleans', item, 0));
}

export const choices: Topic = {
  title: 'Choices and secrets',
  functions: {
    has: {
      parameters: 'field',
      description: 'Whether a field is there and not null.',
      examples: [['has({"a": 1}.b)', false]],
    },
    orValue: {
      parameters: 'value, fallback',
      description: 'The value, or the fallback if it is null. `.?` and `[?]` give null for what is missing.',
      examples: [
        ['{"a": 1}.?b.orValue(2)', 2],
        ['["x"][?0].orValue("y")', 'x'],
      ],
      aliases: ['or'],
    },
    hasValue: {
      parameters: 'value',
      description: 'Whether a value is not null.',
      examples: [['{"a": 1}.?a.hasValue()', true]],
    },
    try: {
      parameters: 'attempts...',
      description: 'The first argument that can be evaluated.',
      examples: [['try(int("many"), 1)', 1]],
    },
    can: {
      parameters: 'attempt',
      description: 'Whether the argument can be evaluated. Useful in validation rules.',
      examples: [['can(cidrhost("10.0.0.0", 1))', false]],
    },
    coalesce: {
      parameters: 'values...',
      description: 'The first argument that is neither null, empty text nor an empty list; else null.',
      examples: [['coalesce(null, "", "web")', 'web']],
      aliases: ['coalescelist'],
      shallow: true,
      call: ({ values }) =>
        values.find((value) => value !== null && value !== '' && !(isList(value) && value.length === 0)) ?? null,
    },
    alltrue: {
      parameters: 'list',
      description: 'Whether every item is true.',
      examples: [['alltrue([true, false])', false]],
      call: (call) => !truths(call).includes(false),
    },
    anytrue: {
      parameters: 'list',
      description: 'Whether any item is true.',
      examples: [['anytrue([true, false])', true]],
      call: (call) => truths(call).includes(true),
    },
    bool: {
      parameters: 'value',
      description: 'Reads true, yes, on, false, no or off.',
      examples: [['bool("Yes")', true]],
      aliases: ['tobool'],
      call: (call) => asBoolean(call.value(0)) ?? call.expected('true or false', call.value(0), 0),
    },
    sensitive: {
      parameters: 'value',
      description: 'Makes a value a secret, as `sensitive: true` does for a variable.',
      examples: [['sensitive("hunter2")', 'hunter2']],
      shallow: true,
      call: (call) => new Secret(call.value(0)),
    },
    nonsensitive: {
      parameters: 'value',
      description: 'Says that something computed from a secret may be shown and stored.',
      examples: [['nonsensitive(size(sensitive("hunter2")))', 7]],
    },
  },
};
