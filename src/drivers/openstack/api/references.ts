/** Between the names or ids that users write, and the ids that the cloud wants and shows. */

import { isPointer, type Pointer, pointTo } from '../../../model/reference.ts';
import { type CheckContext, known } from '../../../sdk/kind.ts';
import { reportingAt } from '../../../toolkit/checks.ts';
import { pointsAt } from '../../../toolkit/matching.ts';
import { UserError } from '../../../util/errors.ts';
import type { Path } from '../../../util/json.ts';
import { suggest } from '../../../util/suggest.ts';
import type { OpenStackClient } from './client.ts';
import { type Collection, called, get, type Host, type Item, listAll } from './collection.ts';

export type Check<Spec> = CheckContext<OpenStackClient, Spec>;

class Unresolved extends UserError {}

export async function findOne<T extends Item>(host: Host, collection: Collection<T>, { $to }: Pointer): Promise<T> {
  const found = await called(host, collection, $to);
  if (found[0] && found.length === 1) return found[0];
  if (found.length > 1) {
    const ids = found.map(({ id }) => id).join(', ');
    throw new Unresolved(`${found.length} ${collection.what}s are named "${$to}": ${ids}`, 'Give one of these ids.');
  }
  const names = new Set((await listAll(host, collection)).flatMap(({ name }) => name || []));
  throw new Unresolved(`there is no ${collection.what} "${$to}"`, suggest($to, names));
}

export async function idOf(host: Host, collection: Collection<Item>, pointer: Pointer): Promise<string> {
  return pointer.address ? pointer.$to : (await findOne(host, collection, pointer)).id;
}

export function idsOf(host: Host, collection: Collection<Item>, pointers: readonly Pointer[]): Promise<string[]> {
  return Promise.all(pointers.map((pointer) => idOf(host, collection, pointer)));
}

/** With its name, since the manifest may spell it either way. */
export async function pointerTo(host: Host, collection: Collection<Item>, id: string): Promise<Pointer> {
  const name = host.client.names.get(`${collection.path} ${id}`) ?? (await get(host, collection, id))?.name;
  return pointTo(id, name || undefined);
}

export function pointersTo(host: Host, collection: Collection<Item>, ids: readonly string[]): Promise<Pointer[]> {
  return Promise.all(ids.map((id) => pointerTo(host, collection, id)));
}

/** Whether what the user wrote means the object that the cloud shows. */
export function means(written: Pointer, shown: Pointer): boolean {
  return pointsAt(written, { id: shown.$to, name: shown.name });
}

/** Refuses at plan a name that means no object, or several. Gives the object, if it exists yet. */
export async function checkPointer<T extends Item>(
  context: Host & Pick<Check<unknown>, 'refuse'>,
  collection: Collection<T>,
  pointer: unknown,
  path: Path,
): Promise<T | undefined> {
  if (!isPointer(pointer) || known(pointer.$to) === undefined) return undefined;
  return reportingAt(
    context,
    path,
    () => findOne(context, collection, pointer),
    (error) => error instanceof Unresolved,
  );
}

export type Targets<Spec> = { readonly [Field in keyof Spec]?: Collection<Item> };

/** `checkPointer` for each changed field that holds a pointer or a list of them. */
export async function checkPointers<Spec>(context: Check<Spec>, targets: Targets<Spec>): Promise<void> {
  for (const [field, collection] of Object.entries(targets) as [keyof Spec & string, Collection<Item>][]) {
    if (!context.changed(field)) continue;
    const value: unknown = context.spec[field];
    if (!Array.isArray(value)) await checkPointer(context, collection, value, [field]);
    else for (const [at, item] of value.entries()) await checkPointer(context, collection, item, [field, at]);
  }
}

/**
 * The image that something was made from, as the manifest spelled it then. That image may since have been renamed or
 * deleted, and its name given to another, none of which changes what was made.
 */
export async function recalled(
  host: Host,
  collection: Collection<Item>,
  id: string,
  written: Pointer | undefined,
  notedId: unknown,
): Promise<Pointer> {
  const isSame = written && written.$to !== id && !written.address && notedId === id;
  if (isSame) return pointTo(id, written.$to);
  const shown = await pointerTo(host, collection, id);
  return shown.name === undefined && written?.$to === id ? pointTo(id, written.name) : shown;
}

/** The id for `recalled` to go by after an import: that of an image which bears the written name, or is gone. */
export function vouchedFor(shown: Pointer | null | undefined, written: unknown): string | undefined {
  return shown && isPointer(written) && (shown.name === undefined || means(written, shown)) ? shown.$to : undefined;
}
