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

/** A function's entry in the reference manual. Its examples also run as tests. */
export interface Documented {
  /** Such as `text, start, end?` or `maps...`. The number of arguments follows from it. */
  readonly parameters: string;
  readonly description: string;
  readonly examples: readonly (readonly [expression: string, result: Json])[];
  /** Its names in CEL's extensions or in Terraform. */
  readonly aliases?: readonly string[];
}

export interface LanguageFunction extends Documented {
  /** The function receives lists and maps unflattened, so that resources, secrets and unknowns in them pass through. */
  readonly shallow?: true;
  /** The function is called even with unknown arguments, so that the plan reads the files that apply will need. */
  readonly eager?: true;
  /** Absent if the function evaluates its own arguments. The interpreter implements those. */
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
  /** Unwraps a secret, which makes the function's result a secret. */
  open(value: Value): Value;
  hasOpenedSecret(): boolean;
  spend(steps: number): void;
  /** Renders a template file. If `bound` is unknown, any name that the caller does not define is unknown too. */
  render(parts: readonly TemplatePart[], bound: ValueMap | Unknown): Value;
}

/** Thrown by a function that needs a value which is not known until apply. The call's result is then unknown. */
export const UNDECIDED = Symbol('undecided');

/** Converts a scalar to text, for interpolation into a string. */
export function toText(value: Value): string {
  if (typeof value !== 'object') return String(value);
  const remedy =
    value === null
      ? 'Give it a value, or a fallback with .orValue(…).'
      : 'Pick one of its items or attributes, or use join(…) or jsonencode(…).';
  throw new UserError(`cannot use ${typeName(value)} as text`, remedy);
}

/** One call of a function, with typed access to its arguments and methods to reject them. */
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

  /** Unwraps an item that a shallow function needs to inspect. If the item is unknown, so is the call's result. */
  inspect(item: Value): Value {
    const value = this.caller.open(item);
    if (value instanceof Unknown) throw UNDECIDED;
    return value;
  }

  /** Charges the step budget for text before building it, so that an oversized result is refused early. */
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
