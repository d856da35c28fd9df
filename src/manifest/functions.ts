import { UserError } from '../support/errors.ts';
import type { ProjectFiles } from './source.ts';
import { asNumber, isList, isMap, typeName, type Value } from './value.ts';

export interface CallContext {
  /** The folder of the file that holds the expression. */
  readonly directory: string;
  readonly files: ProjectFiles;
}

export interface LanguageFunction {
  readonly arity: readonly [least: number, most: number];
  /** Takes lists and maps as they are, so that resources, secrets and unknowns inside them pass through. */
  readonly shallow?: true;
  call(args: readonly Value[], context: CallContext): Value;
}

/** The text of a scalar, as it is put into a longer string. */
export function toText(value: Value): string {
  if (typeof value !== 'object') return String(value);
  const remedy = value === null ? 'Give it a value or a fallback.' : 'Pick one of its items or attributes.';
  throw new UserError(`cannot use ${typeName(value)} as text`, remedy);
}

function toNumber(value: Value): number {
  const number = asNumber(value);
  if (number === undefined) throw new UserError(`cannot use ${typeName(value)} as a number`, 'Give it digits.');
  return number;
}

function sizeOf(value: Value): number {
  if (typeof value === 'string') return [...value].length;
  if (isList(value)) return value.length;
  if (isMap(value)) return Object.keys(value).length;
  throw new UserError(`${typeName(value)} has no size`, 'Give it text, a list or a map.');
}

/** `a.f(b)` is the same call as `f(a, b)`. */
export const FUNCTIONS: Readonly<Record<string, LanguageFunction>> = {
  size: { arity: [1, 1], shallow: true, call: ([value = null]) => sizeOf(value) },
  string: { arity: [1, 1], call: ([value = null]) => toText(value) },
  int: { arity: [1, 1], call: ([value = null]) => Math.trunc(toNumber(value)) },
  double: { arity: [1, 1], call: ([value = null]) => toNumber(value) },
};
