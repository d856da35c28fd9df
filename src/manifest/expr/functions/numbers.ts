import type { Value } from '../../../model/value.ts';
import { parseSize } from '../../../util/units.ts';
import { operate } from '../operators.ts';
import type { Call, LanguageFunction, Topic } from './definition.ts';

function unary(description: string, example: [string, number], work: (n: number) => number): LanguageFunction {
  // Adding 0 turns -0 into 0.
  return { parameters: 'number', description, examples: [example], call: (call) => work(call.number(0)) + 0 };
}

function extreme(call: Call, pick: (a: number, b: number) => number): number {
  const all = call.spread().map((item) => call.number(0, item));
  return all.length > 0 ? all.reduce((a, b) => pick(a, b)) : call.fail('the list is empty', 'Add a fallback to it.');
}

export const numbers: Topic = {
  title: 'Numbers',
  functions: {
    int: unary('A number, or text that spells one, without its fraction.', ['int("2.9")', 2], Math.trunc),
    double: {
      ...unary('A number as a decimal, so that `/` keeps the fraction.', ['double(7) / 2', 3.5], (n) => n),
      aliases: ['tonumber'],
    },
    floor: unary('Rounded down.', ['floor(-1.5)', -2], Math.floor),
    ceil: unary('Rounded up.', ['ceil(1.2)', 2], Math.ceil),
    round: unary('Rounded, with halves away from 0.', ['round(2.5)', 3], (n) => Math.sign(n) * Math.round(Math.abs(n))),
    abs: unary('Without its sign.', ['abs(-3)', 3], Math.abs),
    min: {
      parameters: 'numbers...',
      description: 'The least of the arguments, or of a list.',
      examples: [['min(3, 1.5)', 1.5]],
      call: (call) => extreme(call, Math.min),
    },
    max: {
      parameters: 'numbers...',
      description: 'The greatest of the arguments, or of a list.',
      examples: [['max([3, 8])', 8]],
      call: (call) => extreme(call, Math.max),
    },
    sum: {
      parameters: 'list',
      description: 'The total.',
      examples: [['sum([1, 2, 0.5])', 3.5]],
      call: (call) => call.list(0).reduce<Value>((total, item) => operate('+', total, call.number(0, item), true), 0),
    },
    pow: {
      parameters: 'base, exponent',
      description: 'A power.',
      examples: [['pow(2, 10)', 1024]],
      call: (call) => operate('*', call.number(0) ** call.number(1), 1, true),
    },
    bytes: {
      parameters: 'size',
      description: 'The number of bytes in a size, for comparing and adding sizes.',
      examples: [['bytes("2GiB") / bytes("1MiB")', 2048]],
      call: (call) => parseSize(call.text(0)) ?? call.fail('this is not a size', 'Write it like 8GiB.', call.text(0)),
    },
  },
};
