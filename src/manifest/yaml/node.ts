import { hideFromExcerpts, type Place } from '../../model/source-location.ts';
import type { Path } from '../../util/json.ts';
import type { TemplatePart } from '../expr/template.ts';

/** A YAML value with its place in the source, and with its expressions parsed. */
export type Node =
  | { readonly type: 'literal'; readonly place: Place; readonly value: null | boolean | number | string }
  | { readonly type: 'template'; readonly place: Place; readonly parts: readonly TemplatePart[] }
  | { readonly type: 'list'; readonly place: Place; readonly items: readonly Node[] }
  | { readonly type: 'map'; readonly place: Place; readonly entries: Entries }
  /** Replaces a value whose error has already been reported. */
  | { readonly type: 'invalid'; readonly place: Place };

export interface Entry {
  readonly key: Place;
  readonly value: Node;
}

export type Entries = ReadonlyMap<string, Entry>;

/** Returns the place of the value at `path`, or of its nearest ancestor that is written in the source. */
export function locate(node: Node, path: Path, part: 'key' | 'value' = 'value'): Place {
  const [head, ...rest] = path;
  if (node.type === 'list' && typeof head === 'number') {
    const item = node.items[head];
    if (item) return locate(item, rest, part);
  }
  const entry = node.type === 'map' && head !== undefined ? node.entries.get(String(head)) : undefined;
  if (!entry) return node.place;
  return rest.length === 0 && part === 'key' ? entry.key : locate(entry.value, rest, part);
}

export function* scalarsIn(node: Node): Generator<Extract<Node, { type: 'literal' | 'template' }>> {
  if (node.type === 'literal' || node.type === 'template') yield node;
  if (node.type === 'list') for (const item of node.items) yield* scalarsIn(item);
  if (node.type === 'map') for (const { value } of node.entries.values()) yield* scalarsIn(value);
}

/** Hides a secret from source excerpts, unless it is just one expression, which only says where the secret is. */
export function hideWrittenValue(node: Node): void {
  if (node.type !== 'template' || node.parts.some((part) => typeof part === 'string')) hideFromExcerpts(node.place);
}
