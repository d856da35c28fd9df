/** Making an object so that it can be found again, and finding it. No service but Glance lets a client pick the id. */
import type { CreateContext, KindRead, Observation, StepContext, Tracked } from '../../../sdk/index.ts';
import { HostError, UserError } from '../../../util/errors.ts';
import type { JsonObject } from '../../../util/json.ts';
import type { OpenStackClient } from './client.ts';
import { type Collection, called, get, type Host, type Item, list, listAll, post, remove } from './collection.ts';
import { despiteConflicts, waitBriefly } from './patience.ts';

export type Step<Spec> = StepContext<OpenStackClient, Spec>;
export type Create<Spec> = CreateContext<OpenStackClient, Spec>;
export type Reading<Spec> = Pick<Observation<Spec>, 'values' | 'attributes'>;

export const PROJECT_ATTRIBUTE = { project_id: 'The project that vmctl manages it from.' };

/** The metadata key, or image property, that holds the mark. */
export const MARK_KEY = 'vmctl';

/** Without a mark, the longer we look for a late create, the likelier it is that we take a stranger for it. */
export const UNMARKED_LATE_MS = 5 * 60_000;

/** Where there can be no mark, ours is a namesake that was not there just before we sent the call. */
async function madeBy<T extends Item>(
  host: Host,
  collection: Collection<T>,
  { mark, notes }: Tracked<unknown>,
  fresh: boolean,
) {
  const filter = collection.byToken?.(mark.token);
  const all = await (fresh || filter ? list(host, collection, filter) : listAll(host, collection));
  if (collection.markOf) return all.filter((item) => collection.markOf?.(item)?.token === mark.token);
  const { name, namesakes } = notes;
  return all.filter((item) => item.name === name && Array.isArray(namesakes) && !namesakes.includes(item.id));
}

/** A call that was sent moments ago may still be running in the cloud, and is given time to land. */
async function awaitLanding<T extends Item>(host: Host, collection: Collection<T>, object: Tracked<unknown>) {
  const { settleMs } = host.client;
  const leftMs = Math.min(settleMs, Number(object.notes.sentAt ?? 0) + settleMs - Date.now());
  let looks = 0;
  const look = async () => {
    const found = await madeBy(host, collection, object, looks++ > 0);
    if (found.length === 0 && leftMs > 0)
      host.notice(`Waiting to see whether the unanswered create of ${object.mark.address} lands.`);
    return found.length > 0 && found;
  };
  return (leftMs > 0 ? await waitBriefly(host, look, leftMs) : await look()) || [];
}

async function findTracked<T extends Item>(
  host: Host,
  collection: Collection<T>,
  object: Tracked<unknown>,
): Promise<T[]> {
  const { id, createOutcomeUnknown, attributes } = object;
  if (id === undefined) return createOutcomeUnknown ? awaitLanding(host, collection, object) : [];
  const item = await get(host, collection, id);
  if (!item && attributes.project_id && attributes.project_id !== host.client.projectId) {
    throw new UserError(
      `it is in the project ${attributes.project_id}, but these credentials are for ${host.client.projectId}`,
      'Use credentials for its project. If that project is gone, use "vmctl state rm".',
    );
  }
  // Without a mark, a later namesake is no proof of a twin.
  const twins = createOutcomeUnknown && collection.markOf ? await madeBy(host, collection, object, false) : [];
  return [...(item ? [item] : []), ...twins.filter((twin) => twin.id !== id)];
}

/** A kind's `observe` and `search`. `read` gets the record when there is one. */
export function finding<T extends Item, Spec>(
  collection: Collection<T>,
  read: (host: Host, item: T, object?: Tracked<Spec>) => Reading<Spec> | Promise<Reading<Spec>>,
): Required<Pick<KindRead<OpenStackClient, Spec>, 'observe' | 'search'>> {
  const observation = async (host: Host, item: T, object?: Tracked<Spec>): Promise<Observation<Spec>> => {
    const { values, attributes } = await read(host, item, object);
    const mark = collection.markOf?.(item);
    return { id: item.id, mark, values, attributes: { ...attributes, project_id: host.client.projectId } };
  };
  return {
    async observe(host, object) {
      const [item, ...twins] = await findTracked(host, collection, object);
      return item && { ...(await observation(host, item, object)), surplus: twins.map(({ id }) => id) };
    },
    async search(host, nameOrId) {
      const items = await (nameOrId === undefined ? listAll(host, collection) : called(host, collection, nameOrId));
      return Promise.all(items.map((item) => observation(host, item)));
    },
  };
}

/**
 * The step that brings an object into being. `describe` gives its fields, with the mark, and may add to the notes.
 * `beside` goes into the request next to them.
 * If the reply is lost, the object is looked for, and the call is not sent again.
 */
export async function make<Spec>(
  context: Create<Spec>,
  collection: Collection<Item>,
  describe: (notes: Record<string, JsonObject[string]>) => Promise<Readonly<Record<string, unknown>>>,
  beside?: object,
): Promise<string> {
  if (context.object.id !== undefined) return context.object.id;
  const notes: Record<string, JsonObject[string]> = {};
  const fields = await describe(notes);
  if (!collection.markOf) {
    notes.name = String(fields.name);
    notes.namesakes = (await called(context, collection, notes.name)).map(({ id }) => id);
  }
  await context.note({ ...notes, sentAt: Date.now() });
  return context.make('create', async () => {
    try {
      return await post(context, collection, fields, beside);
    } catch (error) {
      if (!(error instanceof HostError) || error.outcome !== 'unknown') throw error;
      const [landed] = await awaitLanding(context, collection, context.object).catch(() => []);
      if (!landed) throw error;
      return landed.id;
    }
  });
}

/** A kind's `delete`, for an object that goes at once. `clear` takes the steps that must come before each attempt. */
export async function destroy(
  context: Step<unknown>,
  collection: Collection<Item>,
  clear?: () => Promise<void>,
): Promise<void> {
  const { id } = context.object;
  if (id === undefined) return;
  await despiteConflicts(context, async () => {
    await clear?.();
    await context.step('delete', () => remove(context, collection, id));
  });
}
