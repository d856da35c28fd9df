/** Tells which objects in the cloud belong to a record. Only Glance lets a client choose an id, so a mark is used. */
import type { Tracked } from '../../../../sdk/index.ts';
import { UserError } from '../../../../util/errors.ts';
import { type Collection, get, type Host, type Item, list, listAll } from '../../api/collection.ts';
import { waitBriefly } from '../../api/waits.ts';
import type { CreateNotes } from './contexts.ts';

type TrackedObject = Tracked<unknown, CreateNotes>;

/** The metadata key, or image property, that holds the mark. */
export const MARK_KEY = 'vmctl';
/** On a kept object: its label. */
export const TRASH_KEY = `${MARK_KEY}_trash`;
/** On a kept server, followed by a number: a port that it has given up. */
export const PORT_KEY = `${MARK_KEY}_kept_port_`;
/** On a snapshot that vmctl made: the name that it was given. */
export const SNAPSHOT_KEY = `${MARK_KEY}_snapshot_name`;
/** On a reverted server or volume, and on a snapshot: the id of the image that it was first made from. */
export const SOURCE_KEY = `${MARK_KEY}_first_image`;

export function isOwnKey(key: string): boolean {
  return [MARK_KEY, TRASH_KEY, SOURCE_KEY].includes(key) || key.startsWith(PORT_KEY);
}

/** A revert rebuilds from another image than the manifest's. Any other rebuild must still show as a change. */
export function madeFrom(shown: string | undefined, metadata: Readonly<Record<string, string>>): string | undefined {
  const [source, ...standIns] = metadata[SOURCE_KEY]?.split(',') ?? [];
  return (shown && standIns.includes(shown) ? source : shown) || undefined;
}

/** `standIns` are the ids of the images that count as `source`. */
export function sourceMetadata(source: string | undefined, ...standIns: string[]): Record<string, string> {
  return { [SOURCE_KEY]: [source, ...standIns].join() };
}

/**
 * For how long an unanswered create of a kind without a mark may still complete. It is short, because the longer we
 * look, the likelier we are to mistake someone else's object for ours.
 */
export const UNMARKED_LATE_MS = 5 * 60_000;

/**
 * Returns the objects that carry this record's token. For a kind without a mark, returns those with the requested name
 * that did not exist just before the create call. `fresh` bypasses the shared list.
 */
async function createdFor<T extends Item>(
  host: Host,
  collection: Collection<T>,
  { mark, notes }: TrackedObject,
  fresh: boolean,
): Promise<T[]> {
  const filter = collection.byToken?.(mark.token);
  const all = await (fresh || filter ? list(host, collection, filter) : listAll(host, collection));
  if (collection.markOf) return all.filter((item) => collection.markOf?.(item)?.token === mark.token);
  const { name, namesakes } = notes;
  return namesakes ? all.filter((item) => item.name === name && !namesakes.includes(item.id)) : [];
}

/** Returns what an unanswered create call made. The cloud may still be working on it, so this waits out `settle_time`. */
export async function awaitUnansweredCreate<T extends Item>(
  host: Host,
  collection: Collection<T>,
  object: TrackedObject,
): Promise<T[]> {
  const { settleMs } = host.client;
  const leftMs = Math.min(settleMs, (object.notes.sentAt ?? 0) + settleMs - Date.now());
  let attempts = 0;
  const probe = async () => {
    const found = await createdFor(host, collection, object, attempts++ > 0);
    if (found.length === 0 && leftMs > 0)
      host.notice(`Waiting to see whether the unanswered create of ${object.mark.address} lands.`);
    return found.length > 0 && found;
  };
  return (leftMs > 0 ? await waitBriefly(host, probe, leftMs) : await probe()) || [];
}

/** Returns the record's object, followed by any duplicates that a repeated create call made. */
export async function findTracked<T extends Item>(
  host: Host,
  collection: Collection<T>,
  object: TrackedObject,
): Promise<T[]> {
  const { id, createOutcomeUnknown, attributes } = object;
  if (id === undefined) return createOutcomeUnknown ? awaitUnansweredCreate(host, collection, object) : [];
  const item = await get(host, collection, id);
  if (!item && attributes.project_id && attributes.project_id !== host.client.projectId) {
    throw new UserError(
      `it is in the project ${attributes.project_id}, but these credentials are for ${host.client.projectId}`,
      'Use credentials for its project. If that project is gone, use "vmctl state rm".',
    );
  }
  // Without a mark, a later object with the same name may be someone else's, so it never counts as a duplicate.
  const created = createOutcomeUnknown && collection.markOf ? await createdFor(host, collection, object, false) : [];
  return [...(item ? [item] : []), ...created.filter((other) => other.id !== id)];
}
