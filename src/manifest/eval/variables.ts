import { ManifestError } from '../../model/diagnostic.ts';
import { conceal } from '../../model/redaction.ts';
import { asBoolean, asNumber, isList, isMap, Lazy, Secret, typeName, Unknown, type Value } from '../../model/value.ts';
import { mapValues } from '../../util/json.ts';
import { evaluate } from '../expr/evaluate.ts';
import type { Names } from '../expr/interpreter.ts';
import type { VariableDeclaration, VariableType } from '../load/declarations.ts';
import type { GivenValue } from '../load/variable-sources.ts';

function describeType({ name, item }: VariableType): string {
  return item ? `${name}(${describeType(item)})` : name;
}

/** `refuse` hears of the first value, however deep, that does not fit. */
function convert(type: VariableType, value: Value, refuse: (found: Value) => never): Value {
  const { name, item } = type;
  if (value === null || value instanceof Unknown || name === 'any') return value;
  if (value instanceof Secret) return new Secret(convert(type, value.reveal(), refuse));
  if (name === 'number') return asNumber(value) ?? refuse(value);
  if (name === 'bool') return asBoolean(value) ?? refuse(value);
  if (name === 'string') return typeof value === 'object' ? refuse(value) : String(value);
  const inner = (member: Value) => (item ? convert(item, member, refuse) : member);
  if (name === 'list') return isList(value) ? value.map(inner) : refuse(value);
  if (value instanceof Lazy) return value;
  return isMap(value) ? (item ? mapValues(value, inner) : value) : refuse(value);
}

function subjectOf({ name }: VariableDeclaration, { origin }: GivenValue): string {
  return `variable "${name}"${origin ? ` (from ${origin})` : ''}`;
}

/** Brings a value to the variable's type. */
export function acceptVariable(variable: VariableDeclaration, given: GivenValue): Value {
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

/** Throws at the first rule that the value breaks. False if a rule must wait for a value that apply will tell. */
export function passesRules(variable: VariableDeclaration, given: GivenValue, names: Names): boolean {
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
