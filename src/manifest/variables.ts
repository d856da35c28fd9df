import { parse } from 'yaml';
import type { VariableDeclaration } from './declarations.ts';
import { ManifestError } from './diagnostic.ts';
import type { Place } from './source.ts';
import { asBoolean, asNumber, isList, isMap, Lazy, Secret, typeName, Unknown, type Value } from './value.ts';

function convert({ type }: VariableDeclaration, value: Value): Value | undefined {
  if (value === null || value instanceof Unknown || type === 'any') return value;
  if (type === 'number') return asNumber(value);
  if (type === 'bool') return asBoolean(value);
  if (type === 'list') return isList(value) ? value : undefined;
  if (type === 'map') return isMap(value) || value instanceof Lazy ? value : undefined;
  return typeof value === 'object' ? undefined : String(value);
}

/** Brings a value to the variable's type. `place` is where the value was written, if in a file. */
export function acceptVariable(variable: VariableDeclaration, given: Value, place: Place | undefined): Value {
  const value = convert(variable, given instanceof Secret ? given.reveal() : given);
  if (value === undefined) {
    throw new ManifestError(
      `variable "${variable.name}" must be a ${variable.type}, not ${typeName(given)}`,
      place ?? variable.place,
      "Change the value, or the variable's type.",
    );
  }
  return value !== null && (variable.sensitive || given instanceof Secret) ? new Secret(value) : value;
}

/** Reads the text of `--var name=text`. Lists and maps are written in YAML or JSON. */
export function variableFromText(variable: VariableDeclaration, text: string): Value {
  if (variable.type !== 'list' && variable.type !== 'map') return text;
  try {
    return parse(text) as Value;
  } catch {
    const example = variable.type === 'list' ? '[a, b]' : '{a: 1}';
    throw new ManifestError(
      `the value given for "${variable.name}" is not a ${variable.type}`,
      variable.place,
      `Write --var '${variable.name}=${example}'.`,
    );
  }
}
