/** Converts between the names or ids that users write, and the ids that the cloud uses. */

import { isReference, known, type Reference, referenceTo } from '../../../../sdk/index.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import { refersTo } from '../../../../toolkit/matching.ts';
import { UserError } from '../../../../util/errors.ts';
import type { Path } from '../../../../util/json.ts';
import { suggest } from '../../../../util/suggest.ts';
import { type Collection, findByNameOrId, get, type Host, type Item, listAll } from '../../api/collection.ts';
import type { Check } from './contexts.ts';

class Unresolved extends UserError {}

export async function findOne<T extends Item>(host: Host, collection: Collection<T>, { $to }: Reference): Promise<T> {
  const found = await findByNameOrId(host, collection, $to);
  if (found[0] && found.length === 1) return found[0];
  if (found.length > 1) {
    const ids = found.map(({ id }) => id).join(', ');
    throw new Unresolved(`${found.length} ${collection.what}s are named "${$to}": ${ids}`, 'Give one of these ids.');
  }
  const names = new Set((await listAll(host, collection)).flatMap(({ name }) => name || []));
  throw new Unresolved(`there is no ${collection.what} "${$to}"`, suggest($to, names));
}

export async function idOf(host: Host, collection: Collection<Item>, reference: Reference): Promise<string> {
  return reference.address ? reference.$to : (await findOne(host, collection, reference)).id;
}

export function idsOf(host: Host, collection: Collection<Item>, references: readonly Reference[]): Promise<string[]> {
  return Promise.all(references.map((reference) => idOf(host, collection, reference)));
}

/** Returns a reference with both id and name, because the manifest may use either. */
export async function referenceFor(host: Host, collection: Collection<Item>, id: string): Promise<Reference> {
  const name = host.client.names.get(`${collection.path} ${id}`) ?? (await get(host, collection, id))?.name;
  return referenceTo(id, name || undefined);
}

export function referencesTo(host: Host, collection: Collection<Item>, ids: readonly string[]): Promise<Reference[]> {
  return Promise.all(ids.map((id) => referenceFor(host, collection, id)));
}

/** Whether a reference in the manifest and one read from the cloud mean the same object. */
export function refersToSame(written: Reference, shown: Reference): boolean {
  return refersTo(written, { id: shown.$to, name: shown.name });
}

/** Refuses at plan a name that matches no object, or several. Returns the object if it exists already. */
export async function checkReference<T extends Item>(
  context: Host & Pick<Check<unknown>, 'refuse'>,
  collection: Collection<T>,
  reference: unknown,
  path: Path,
): Promise<T | undefined> {
  if (!isReference(reference) || known(reference.$to) === undefined) return undefined;
  return reportingAt(
    context,
    path,
    () => findOne(context, collection, reference),
    (error) => error instanceof Unresolved,
  );
}

export type Targets<Spec> = { readonly [Field in keyof Spec]?: Collection<Item> };

/** Runs `checkReference` on each changed field that holds a reference or a list of them. */
export async function checkReferences<Spec>(context: Check<Spec>, targets: Targets<Spec>): Promise<void> {
  for (const [field, collection] of Object.entries(targets) as [keyof Spec & string, Collection<Item>][]) {
    if (!context.changed(field)) continue;
    const value: unknown = context.spec[field];
    if (!Array.isArray(value)) await checkReference(context, collection, value, [field]);
    else for (const [at, item] of value.entries()) await checkReference(context, collection, item, [field, at]);
  }
}

/**
 * Returns the image that an object was made from, under the name that the manifest used then. The image may since have
 * been renamed or deleted, or its name reused, and none of that should replace the object.
 */
export async function sourceImage(
  host: Host,
  collection: Collection<Item>,
  id: string,
  written: Reference | undefined,
  notedId: string | undefined,
): Promise<Reference> {
  const isSame = written && written.$to !== id && !written.address && notedId === id;
  if (isSame) return referenceTo(id, written.$to);
  const shown = await referenceFor(host, collection, id);
  return shown.name === undefined && written?.$to === id ? referenceTo(id, written.name) : shown;
}

/** Returns the id to note for `sourceImage` at import, if the image matches the manifest or has been deleted. */
export function imageIdToNote(shown: Reference | null | undefined, written: unknown): string | undefined {
  return shown && isReference(written) && (shown.name === undefined || refersToSame(written, shown))
    ? shown.$to
    : undefined;
}
