import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { suggest } from '../../util/suggest.ts';
import type { Entries, Node } from './node.ts';

export function isEmpty(node: Node | undefined): boolean {
  return !node || (node.type === 'literal' && node.value === null);
}

/** The entries of a map, where an empty value counts as an empty map. */
export function entriesIn(
  node: Node | undefined,
  what: string,
  diagnostics: Diagnostics,
  allowed?: readonly string[],
): Entries {
  if (node?.type !== 'map') {
    if (node && node.type !== 'invalid' && !isEmpty(node))
      diagnostics.error(`${what} must be a map`, node.place, 'Write it as "key: value" lines.');
    return new Map();
  }
  for (const [name, { key }] of allowed ? node.entries : []) {
    if (!allowed?.includes(name))
      diagnostics.error(`unknown key "${name}" in ${what}`, key, suggest(name, allowed ?? []));
  }
  return node.entries;
}

export function plainText(entries: Entries, key: string): string | undefined {
  const node = entries.get(key)?.value;
  if (!node) return undefined;
  if (node.type === 'literal') return node.value === null ? undefined : String(node.value);
  throw new ManifestError(`${key} must be plain text`, node.place, 'Write it out, with no expression.');
}
