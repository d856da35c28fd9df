import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';
import { asBoolean } from '../../model/value.ts';
import { suggest } from '../../util/suggest.ts';
import { entriesIn, isEmpty, plainText } from '../yaml/entries.ts';
import { type Entry, hideWrittenValue, type Node } from '../yaml/node.ts';
import { VARIABLE_TYPES, type ValidationRule, type VariableDeclaration, type VariableType } from './declarations.ts';

export const VARIABLE_KEYS = ['type', 'default', 'description', 'sensitive', 'validation'] as const;

function parseType(written: string, place: Place | undefined): VariableType {
  const [, outer = written, inner] = /^(list|map) ?\((.{1,200})\)$/.exec(written) ?? [];
  const name = VARIABLE_TYPES.find((candidate) => candidate === outer.replace('boolean', 'bool'));
  if (!name) throw new ManifestError(`unknown type "${written}"`, place, suggest(written, VARIABLE_TYPES));
  return inner ? { name, item: parseType(inner.trim(), place) } : { name };
}

function parseRules(node: Node | undefined, diagnostics: Diagnostics): ValidationRule[] {
  const items = !node || isEmpty(node) ? [] : node.type === 'list' ? node.items : [node];
  return items.flatMap((item) => {
    const entries = entriesIn(item, 'a validation rule', diagnostics, ['condition', 'message']);
    const condition = entries.get('condition')?.value;
    if (!condition && item.type === 'map')
      diagnostics.error('a validation rule needs "condition"', item.place, 'Add one that is true for good values.');
    return condition ? [{ condition, message: entries.get('message')?.value }] : [];
  });
}

export function loadVariable(
  name: string,
  { key: place, value }: Entry,
  diagnostics: Diagnostics,
): VariableDeclaration {
  if (value.type !== 'map' && value.type !== 'invalid' && !isEmpty(value)) {
    throw new ManifestError(`variable "${name}" must be a map`, value.place, `Write "${name}: { default: … }".`);
  }
  const entries = entriesIn(value, `variable "${name}"`, diagnostics, VARIABLE_KEYS);
  const fallback = entries.get('default')?.value;
  const sensitive = asBoolean(plainText(entries, 'sensitive') ?? false);
  // An unknown key may be a misspelling of `default` or of `sensitive`.
  const unknown = [...entries].filter(([key]) => !VARIABLE_KEYS.some((known) => known === key));
  if (fallback && (sensitive !== false || unknown.length > 0)) hideWrittenValue(fallback);
  if (sensitive !== false) for (const [, entry] of unknown) hideWrittenValue(entry.value);
  if (sensitive === undefined) {
    throw new ManifestError(
      'sensitive must be a boolean',
      entries.get('sensitive')?.value.place,
      'Write true or false.',
    );
  }
  return {
    name,
    place,
    type: parseType(plainText(entries, 'type')?.toLowerCase() ?? 'any', entries.get('type')?.value.place),
    sensitive,
    description: plainText(entries, 'description'),
    default: fallback,
    rules: parseRules(entries.get('validation')?.value, diagnostics),
  };
}
