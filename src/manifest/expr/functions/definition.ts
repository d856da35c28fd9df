import {
  asNumber,
  entriesOf,
  isList,
  isMap,
  Lazy,
  typeName,
  Unknown,
  type Value,
  type ValueMap,
} from '../../../model/value.ts';
import { UserError } from '../../../util/errors.ts';
import type { Json } from '../../../util/json.ts';
import { CHARACTERS_PER_WEIGHT } from '../../limits.ts';
import type { Runtime } from '../runtime.ts';
import type { TemplatePart } from '../template.ts';

/** What the reference says of a function. Its examples are also its tests. */
export interface Documented {
  /** Such as `text, start, end?` or `maps...`. The number of arguments follows from it. */
  readonly parameters: string;
  readonly description: string;
  readonly examples: readonly (readonly [expression: string, result: Json])[];
  /** Its names in CEL's extensions or in Terraform. */
  readonly aliases?: readonly string[];
}

export interface LanguageFunction extends Documented {
  /** Takes lists and maps as they are, so that resources, secrets and unknowns inside them pass through. */
  readonly shallow?: true;
  /** Is called even with unknown arguments, to read now what apply will need. */
  readonly eager?: true;
  /** Absent for those that decide what to evaluate, which the interpreter runs itself. */
  call?(call: Call): Value;
}

export interface Topic {
  readonly title: string;
  readonly functions: Readonly<Record<string, LanguageFunction>>;
}

/** What a function may ask of the interpreter. */
export interface Caller {
  /** The folder of the file that holds the expression. */
  readonly directory: string;
  readonly runtime: Runtime;
  /** Takes a value out of its secret, which makes the result one. */
  open(value: Value): Value;
  hasOpenedSecret(): boolean;
  spend(steps: number): void;
  /** While `bound` is unknown, so is every name that the caller does not have. */
  render(parts: readonly TemplatePart[], bound: ValueMap | Unknown): Value;
}

/** Thrown by a function that needs a value which only apply will tell. */
export const UNDECIDED = Symbol('undecided');

/** The text of a scalar, as it is put into a longer string. */
export function toText(value: Value): string {
  if (typeof value !== 'object') return String(value);
  const remedy =
    value === null
      ? 'Give it a value, or a fallback with .orValue(…).'
      : 'Pick one of its items or attributes, or use join(…) or jsonencode(…).';
  throw new UserError(`cannot use ${typeName(value)} as text`, remedy);
}

/** One call of a function: its arguments by type, and its way to refuse them. */
export class Call {
  constructor(
    private readonly name: string,
    private readonly definition: Documented,
    readonly values: readonly Value[],
    readonly caller: Caller,
  ) {}

  /** `problem` and `remedy` must quote no value. `detail` may, and is dropped if an argument is sensitive. */
  fail(problem: string, remedy: string, detail?: string): never {
    const shown = detail === undefined || this.caller.hasOpenedSecret() ? '' : `: ${detail}`;
    throw new UserError(`${this.name}: ${problem}${shown}`, remedy);
  }

  expected(wanted: string, found: Value, at: number): never {
    const names = this.definition.parameters.split(', ');
    const parameter = (names[at] ?? names.at(-1) ?? '').replace(/\W+$/, '');
    const usage = `Call it as ${this.name}(${this.definition.parameters}).`;
    return this.fail(`"${parameter}" takes ${wanted}, not ${typeName(found)}`, usage);
  }

  /** For a shallow function that must look at an item after all. */
  look(item: Value): Value {
    const value = this.caller.open(item);
    if (value instanceof Unknown) throw UNDECIDED;
    return value;
  }

  /** Pays for text before it is built. */
  spendOnText(length: number): void {
    this.caller.spend(Math.max(0, length) / CHARACTERS_PER_WEIGHT);
  }

  has(at: number): boolean {
    return this.value(at) !== null;
  }

  value(at: number): Value {
    return this.values[at] ?? null;
  }

  text(at: number, value = this.value(at)): string {
    return typeof value === 'object' ? this.expected('text', value, at) : String(value);
  }

  number(at: number, value = this.value(at)): number {
    return asNumber(value) ?? this.expected('a number', value, at);
  }

  integer(at: number, value = this.value(at)): number {
    const number = this.number(at, value);
    return Number.isSafeInteger(number) ? number : this.fail('a number is not whole', 'Round it with int(…).');
  }

  list(at: number, value = this.value(at)): readonly Value[] {
    return isList(value) ? value : this.expected('a list', value, at);
  }

  map(at: number, value = this.value(at)): ValueMap {
    if (value instanceof Lazy) return entriesOf(value);
    return isMap(value) ? value : this.expected('a map', value, at);
  }

  /** The arguments, or the items of a list that is the only one. */
  spread(): readonly Value[] {
    const only = this.value(0);
    return this.values.length === 1 && isList(only) ? only : this.values;
  }
}
