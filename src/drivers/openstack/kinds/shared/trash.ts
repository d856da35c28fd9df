/** How servers, volumes and images show that they are in the trash: a label beside the mark, and another name. */
import type { KeptObject } from '../../../../sdk/index.ts';
import { isTrashName, parseTrashLabel, trashLabel, trashName } from '../../../../toolkit/trash.ts';
import { UserError } from '../../../../util/errors.ts';
import { type Collection, get, type Host, type Item } from '../../api/collection.ts';
import type { Keep } from './contexts.ts';
import { TRASH_KEY } from './ownership.ts';

export const LONGEST_VALUE = 255;

/** The name that it had before it was kept. */
export function formerName<T extends Item>(collection: Collection<T>, item: T): string {
  return (isTrashName(item.name) ? keptLabel(collection, item)?.name : undefined) ?? item.name;
}

export function keptLabel<T extends Item>(collection: Collection<T>, item: T) {
  return parseTrashLabel(collection.labelOf?.(item));
}

/** The name and the metadata of a kept object. Set the metadata first, since it holds the former name. */
export function keptAs<T extends Item>({ object, until }: Keep<unknown>, collection: Collection<T>, item: T) {
  const name = formerName(collection, item);
  const letters = [...name];
  while (trashLabel(letters.join(''), until).length > LONGEST_VALUE) letters.pop();
  return {
    name: trashName(name || collection.what, object.mark),
    label: { [TRASH_KEY]: trashLabel(letters.join(''), until) },
  };
}

/** What `find` reports of every kind. Undefined unless it has a mark and a label. */
export function asKept<T extends Item>(
  collection: Collection<T>,
  item: T,
  label = keptLabel(collection, item),
): KeptObject | undefined {
  const mark = collection.markOf?.(item);
  return mark && label && { id: item.id, mark, until: label.until, spec: label.name ? { name: label.name } : {} };
}

/** The state that keeps an object deletes it in time, and an import would bring it back without its devices. */
export async function refuseIfKept(host: Host, collection: Collection<Item>, id: string): Promise<void> {
  const item = await get(host, collection, id);
  if (!item || !keptLabel(collection, item)) return;
  throw new UserError(
    `the ${collection.what} ${item.name} is in the trash of a vmctl state`,
    `Bring it back there with "vmctl apply --restore", after "vmctl state recover" if that state is lost. Or unset its property ${TRASH_KEY}.`,
  );
}
