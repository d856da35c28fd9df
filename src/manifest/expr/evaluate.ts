import { ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';
import { hasUnknown, revealed, Secret, UNKNOWN, Unknown, type Value, type ValueMap } from '../../model/value.ts';
import { LIMITS, LimitError, weightOf, withinSize } from '../limits.ts';
import type { Node } from '../yaml/node.ts';
import { Interpreter, type Names, withNames } from './interpreter.ts';
import type { TemplatePart } from './template.ts';

function joined(pieces: readonly Value[], { runtime }: Names, place: Place): Value {
  runtime.budget.spend(weightOf(withinSize(pieces, place)), place);
  const text = hasUnknown(pieces) ? UNKNOWN : pieces.map(revealed).join('');
  return pieces.some((piece) => piece instanceof Secret) ? new Secret(text) : text;
}

function textOf(part: TemplatePart, names: Names): Value {
  if (typeof part === 'string') return part;
  const interpreter = new Interpreter(part, names.runtime, renderFile);
  return interpreter.asText(interpreter.result(names));
}

/** Evaluates a template whose variables are still unknown, only to record what it depends on. */
function explore(parts: readonly TemplatePart[], names: Names): Value[] {
  const lenient: Names = { ...names, lookup: (name) => names.lookup(name) ?? UNKNOWN };
  return parts.map((part) => {
    try {
      return textOf(part, lenient);
    } catch (error) {
      if (!(error instanceof ManifestError)) throw error;
      return UNKNOWN;
    }
  });
}

function renderFile(parts: readonly TemplatePart[], names: Names, bound: ValueMap | Unknown, place: Place): Value {
  const { runtime } = names;
  if (runtime.templateLevel >= LIMITS.templateLevels) {
    const message = `templates include one another more than ${LIMITS.templateLevels} deep`;
    throw new LimitError(message, place, 'Look for a template that includes itself.');
  }
  runtime.templateLevel++;
  try {
    if (bound instanceof Unknown) return joined([UNKNOWN, ...explore(parts, names)], names, place);
    const inner = withNames(names, bound);
    return joined(
      parts.map((part) => textOf(part, inner)),
      names,
      place,
    );
  } finally {
    runtime.templateLevel--;
  }
}

function evaluateScalar(parts: readonly TemplatePart[], names: Names, place: Place): Value {
  const [first, second] = parts;
  const isWhole = parts.length === 1 || (parts.length === 2 && second === '\n');
  if (typeof first !== 'object' || !isWhole)
    return joined(
      parts.map((part) => textOf(part, names)),
      names,
      place,
    );
  const interpreter = new Interpreter(first, names.runtime, renderFile);
  const value = interpreter.result(names);
  // A YAML block scalar ends in a line break. Append it to a scalar result, but not to a list, a map or null.
  return second && typeof revealed(value) !== 'object'
    ? joined([interpreter.asText(value), '\n'], names, place)
    : value;
}

export function evaluate(node: Node, names: Names): Value {
  const { budget } = names.runtime;
  budget.spend(0, node.place);
  switch (node.type) {
    case 'literal':
      return node.value;
    case 'invalid':
      return UNKNOWN;
    case 'list':
      budget.allocate(node.items.length, node.place);
      return node.items.map((item) => evaluate(item, names));
    case 'map':
      budget.allocate(node.entries.size, node.place);
      return Object.fromEntries([...node.entries].map(([key, { value }]) => [key, evaluate(value, names)]));
    case 'template':
      return budget.building(node.place, () => evaluateScalar(node.parts, names, node.place));
  }
}
