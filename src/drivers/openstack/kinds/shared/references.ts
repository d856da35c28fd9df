/** Between the names or ids that users write, and the ids that the cloud wants and shows. */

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

/** With its name, since the manifest may spell it either way. */
export async function referenceFor(host: Host, collection: Collection<Item>, id: string): Promise<Reference> {
  const name = host.client.names.get(`${collection.path} ${id}`) ?? (await get(host, collection, id))?.name;
  return referenceTo(id, name || undefined);
}

export function referencesTo(host: Host, collection: Collection<Item>, ids: readonly string[]): Promise<Reference[]> {
  return Promise.all(ids.map((id) => referenceFor(host, collection, id)));
}

/** Whether what the user wrote means the object that the cloud shows. */
export function refersToSame(written: Reference, shown: Reference): boolean {
  return refersTo(written, { id: shown.$to, name: shown.name });
}

/** Refuses at plan a name that means no object, or several. Gives the object, if it exists yet. */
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

/** `checkPointer` for each changed field that holds a reference or a list of them. */
export async function checkReferences<Spec>(context: Check<Spec>, targets: Targets<Spec>): Promise<void> {
  for (const [field, collection] of Object.entries(targets) as [keyof Spec & string, Collection<Item>][]) {
    if (!context.changed(field)) continue;
    const value: unknown = context.spec[field];
    if (!Array.isArray(value)) await checkReference(context, collection, value, [field]);
    else for (const [at, item] of value.entries()) await checkReference(context, collection, item, [field, at]);
  }
}

/**
 * The image that something was made from, as the manifest spelled it then. That image may since have been renamed or
 * deleted, and its name given to another, none of which changes what was made.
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

/** The id for `recalled` to go by after an import: that of an image which bears the written name, or is gone. */
export function imageIdToNote(shown: Reference | null | undefined, written: unknown): string | undefined {
  return shown && isReference(written) && (shown.name === undefined || refersToSame(written, shown))
    ? shown.$to
    : undefined;
}
