/** Matching what a manifest names with what a host lists. */

export interface Named {
  readonly id: string;
  readonly name?: string;
}

/** Whether a reference means this object. A reference to a declared resource matches by id only. */
export function refersTo(reference: { readonly $to: string; readonly address?: string }, { id, name }: Named): boolean {
  return reference.$to === id || (!reference.address && reference.$to === name);
}

/** Whether one of the references to declared resources has this id. */
export function hasId(references: readonly { readonly $to: string }[], id: string | undefined): boolean {
  return references.some(({ $to }) => $to === id);
}

/** A test for whether an entry of the manifest and an item on the host are the same thing. */
export type Sign<Entry, Item> = (entry: Entry, item: Item) => boolean;

/** Pairs each entry with at most one item, and no item twice. List `signs` from the strongest to the weakest. */
export function pairBy<Key, Entry, Item>(
  keyOf: (entry: Entry) => Key,
  entries: readonly Entry[],
  items: readonly Item[],
  signs: readonly Sign<Entry, Item>[],
): Map<Key, Item> {
  const free = [...items];
  const pairs = new Map<Key, Item>();
  for (const sign of signs) {
    for (const entry of entries) {
      const at = pairs.has(keyOf(entry)) ? -1 : free.findIndex((item) => sign(entry, item));
      for (const item of at < 0 ? [] : free.splice(at, 1)) pairs.set(keyOf(entry), item);
    }
  }
  return pairs;
}

interface SharedReads {
  readonly bulk: boolean;
  once<T>(key: string, read: () => Promise<T>): Promise<T>;
}

/** In a bulk read, finds the object in one shared list. A list may be filtered, so undefined does not prove it gone. */
export async function fromSharedList<T extends Named>(
  host: SharedReads,
  key: string,
  list: () => Promise<readonly T[]>,
  id: string,
): Promise<T | undefined> {
  if (!host.bulk) return undefined;
  const index = async () => new Map((await list()).map((item) => [item.id, item]));
  return (await host.once(`${key} by id`, index)).get(id);
}
