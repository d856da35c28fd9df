import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';
import { asBoolean } from '../../model/value.ts';
import { suggest } from '../../util/suggest.ts';
import { parseDuration } from '../../util/units.ts';
import { entriesIn, isEmpty, plainText } from '../yaml/entries.ts';
import { type Entry, hideWrittenValue, type Node } from '../yaml/node.ts';
import { VARIABLE_TYPES, type ValidationRule, type VariableDeclaration, type VariableType } from './declarations.ts';

export const VARIABLE_KEYS = ['type', 'default', 'description', 'sensitive', 'validation', 'from'] as const;

const COMMAND_TIMEOUT_MS = 60_000;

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

function parseFrom(node: Node | undefined, diagnostics: Diagnostics): VariableDeclaration['from'] {
  if (!node || isEmpty(node)) return undefined;
  const entries = entriesIn(node, 'from', diagnostics, ['command', 'timeout']);
  const command = entries.get('command')?.value;
  if (!command || command.type === 'literal' || command.type === 'map')
    throw new ManifestError(
      'from needs a command, as a list of words',
      (command ?? node).place,
      'No shell runs it. Write "from: { command: [pass, show, db/root] }".',
    );
  const timeout = plainText(entries, 'timeout');
  const timeoutMs = timeout === undefined ? COMMAND_TIMEOUT_MS : parseDuration(timeout);
  if (!timeoutMs || timeoutMs > 86_400_000)
    throw new ManifestError(
      'timeout must be a duration of up to a day',
      entries.get('timeout')?.value.place,
      'Write it like 90s or 5m.',
    );
  return { command, timeoutMs: Math.ceil(timeoutMs) };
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
    from: parseFrom(entries.get('from')?.value, diagnostics),
    rules: parseRules(entries.get('validation')?.value, diagnostics),
  };
}
