import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { conceal } from '../../model/redaction.ts';
import type { Place } from '../../model/source-location.ts';
import {
  asBoolean,
  asNumber,
  isList,
  isMap,
  Lazy,
  Secret,
  typeName,
  UNKNOWN,
  Unknown,
  type Value,
} from '../../model/value.ts';
import { mapValues } from '../../util/json.ts';
import { evaluate } from '../expr/evaluate.ts';
import type { Names } from '../expr/interpreter.ts';
import { withinSize } from '../limits.ts';
import type { VariableDeclaration, VariableType } from '../load/declarations.ts';
import type { GivenValue } from '../load/variable-sources.ts';
import type { Tracker } from './tracker.ts';

function describeType({ name, item }: VariableType): string {
  return item ? `${name}(${describeType(item)})` : name;
}

/** Instances of a module that are given the same list or map share its converted copy. */
const conversions = new WeakMap<VariableType, WeakMap<object, Value>>();

/** Calls `refuse` with the first value, at any depth, that does not fit the type. */
function convert(type: VariableType, value: Value, refuse: (found: Value) => never): Value {
  const { name, item } = type;
  if (value === null || value instanceof Unknown || name === 'any') return value;
  if (value instanceof Secret) return new Secret(convert(type, value.reveal(), refuse));
  if (name === 'number') return asNumber(value) ?? refuse(value);
  if (name === 'bool') return asBoolean(value) ?? refuse(value);
  if (name === 'string') return typeof value === 'object' ? refuse(value) : String(value);
  if (name === 'map' && value instanceof Lazy) return value;
  if (!(name === 'list' && isList(value)) && !(name === 'map' && isMap(value))) return refuse(value);
  if (!item) return value;
  const inner = (member: Value) => convert(item, member, refuse);
  const known = conversions.get(type) ?? new WeakMap<object, Value>();
  const converted = known.get(value) ?? (isList(value) ? value.map(inner) : mapValues(value, inner));
  conversions.set(type, known.set(value, converted));
  return converted;
}

function subjectOf({ name }: VariableDeclaration, { origin }: GivenValue): string {
  return `variable "${name}"${origin ? ` (from ${origin})` : ''}`;
}

/** Converts a value to the variable's type, and makes it a secret if the variable is sensitive. */
function acceptVariable(variable: VariableDeclaration, given: GivenValue): Value {
  const value = convert(variable.type, given.value, (found) => {
    const whole = found === (given.value instanceof Secret ? given.value.reveal() : given.value);
    throw new ManifestError(
      `${subjectOf(variable, given)} must be a ${describeType(variable.type)}, ${whole ? 'not' : 'but holds'} ${typeName(found)}`,
      given.place ?? variable.place,
      "Change the value, or the variable's type.",
    );
  });
  if (variable.sensitive) conceal(value);
  return value !== null && variable.sensitive ? new Secret(value) : value;
}

/** Throws at the first rule that the value breaks. Returns false if a rule cannot be checked until apply. */
function passesRules(variable: VariableDeclaration, given: GivenValue, names: Names): boolean {
  let decided = true;
  for (const { condition, message } of variable.rules) {
    const result = evaluate(condition, names);
    const verdict = result instanceof Secret ? result.reveal() : result;
    if (verdict instanceof Unknown) {
      decided = false;
      continue;
    }
    const holds = asBoolean(verdict);
    if (holds === undefined) {
      const remedy = `Write an expression, as in \${{ vars.${variable.name} != "" }}.`;
      throw new ManifestError(`a condition must be a boolean, not ${typeName(verdict)}`, condition.place, remedy);
    }
    if (holds) continue;
    const text = message && evaluate(message, names);
    const remedy = typeof text === 'string' ? text : "Give it a value that passes the variable's validation.";
    throw new ManifestError(`${subjectOf(variable, given)} is not valid`, given.place ?? condition.place, remedy);
  }
  return decided;
}

export interface VariableContext {
  /** The module instance's address and a dot. Empty for the root module. */
  readonly prefix: string;
  readonly names: Names;
  readonly tracker: Tracker;
  /** Returns the value from the module's caller or, for the root module, from flags, var files or the environment. */
  given(name: string): GivenValue | undefined;
  /** Where the module is called. Undefined for the root module. */
  readonly calledAt: Place | undefined;
  /** Makes a root variable without a value unknown, instead of an error. */
  readonly lenient: boolean;
  readonly diagnostics: Diagnostics;
}

/** The variables of one module instance. Each is evaluated, converted and validated on first use. */
export class Variables {
  /** Variables that have passed their rules, or are being checked: a rule reads its own variable. */
  private readonly checked = new Set<string>();

  constructor(private readonly context: VariableContext) {}

  get(variable: VariableDeclaration): Value {
    const { name, place, rules } = variable;
    const { prefix, names, tracker } = this.context;
    const accepted = tracker.remember(`${prefix}vars.${name}`, place, () => {
      const given = this.givenOrDefault(variable);
      return { ...given, value: withinSize(acceptVariable(variable, given), place) };
    });
    // An optional variable that is left unset has nothing to check.
    if (rules.length === 0 || accepted.value === null || this.checked.has(name)) return accepted.value;
    let passed = false;
    this.checked.add(name);
    try {
      passed = tracker.track(() => passesRules(variable, accepted, names)).value;
    } finally {
      if (!passed) this.checked.delete(name);
    }
    return accepted.value;
  }

  private givenOrDefault(variable: VariableDeclaration): GivenValue {
    const { name, default: fallback } = variable;
    const { names, lenient, calledAt, diagnostics } = this.context;
    const given = this.context.given(name);
    // Null means "leave unset", so the default applies.
    if (given && given.value !== null) return given;
    if (fallback) return { value: evaluate(fallback, names), place: fallback.place };
    if (given) {
      const message = `${subjectOf(variable, given)} is required, but its value is empty or null`;
      const remedy = 'Give it a value, or make it optional with "default: null". Empty text is written "".';
      const place = given.place ?? variable.place;
      if (given.isBlank) throw new ManifestError(message, place, remedy);
      // A null that was written or computed may be meant, and the manifest may handle it.
      diagnostics.add({ severity: 'warning', message, place, remedy });
      return given;
    }
    if (lenient && !calledAt) return { value: UNKNOWN };
    throw missingValue(variable, calledAt);
  }
}

function missingValue({ name, place, description }: VariableDeclaration, calledAt: Place | undefined): ManifestError {
  const message = `variable "${name}" has no value${description ? ` (${description})` : ''}`;
  if (!calledAt) return new ManifestError(message, place, `Pass --var ${name}=VALUE, or give it a default.`);
  return new ManifestError(message, calledAt, `Add ${name} to this module's inputs.`);
}
