/** Helps the kinds to list what others have added to an object, and to refuse a delete that would harm others. */

import type { Extra, Observation, Tracked } from '../../../../sdk/index.ts';
import { shortList } from '../../../../toolkit/checks.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { type Collection, get, type Host, type Item } from '../../api/collection.ts';
import type { Check, CreateNotes } from './contexts.ts';

/** Builds a kind's `extras`. `added` returns a label for each thing. */
export function extrasOf<T extends Item, Spec, Notes extends CreateNotes = CreateNotes>(
  collection: Collection<T>,
  added: (host: Host, item: T, object: Tracked<Spec, Notes>, seen: Observation<Spec>) => string[] | Promise<string[]>,
) {
  return async (host: Host, object: Tracked<Spec, Notes>, seen: Observation<Spec>): Promise<Extra[]> => {
    const item = await get(host, collection, seen.id);
    return item ? (await added(host, item, object, seen)).map((what) => ({ what })) : [];
  };
}

/** Labels the keys of a map that no spec has set. Their values may be secret, and are not shown. */
export function keysAdded(
  what: string,
  shown: object | null | undefined,
  written: readonly (object | undefined)[],
): string[] {
  const isWritten = (key: string) => written.some((map) => Object.hasOwn(map ?? {}, key));
  return Object.keys(shown ?? {}).flatMap((key) => (isWritten(key) ? [] : `${what} "${key}"`));
}

/** Labels the tags that no spec has set. */
export function tagsAdded(
  { tags }: { readonly tags: readonly string[] },
  specs: readonly { tags?: string[] }[] = [],
): string[] {
  return tags.flatMap((tag) => (specs.some((spec) => spec.tags?.includes(tag)) ? [] : `tag "${tag}"`));
}

/** Labels the servers of others that hold a port or a volume. One that takes it after the plan then stops the delete. */
export function attachmentsAdded(host: Host, serverIds: readonly string[]): string[] {
  return serverIds.flatMap((id) => (!id || recordOf(host, id) ? [] : `attachment to server ${id}`));
}

/** Refuses a delete because of `others`, if there are any. `relation` is such as "it is used by". */
export function refuseDelete(
  { refuse }: Pick<Check<unknown>, 'refuse'>,
  what: string,
  relation: string,
  others: readonly string[],
  remedy: string,
): void {
  if (others.length === 0) return;
  refuse({
    path: [],
    message: `the ${what} cannot be deleted while ${relation} ${shortList(others)}`,
    remedy: `${remedy}, or keep the ${what} with lifecycle.retain.`,
  });
}
