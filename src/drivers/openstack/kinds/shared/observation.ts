import type { KindRead, Observation, Tracked } from '../../../../sdk/index.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { type Collection, findByNameOrId, type Host, type Item, listAll } from '../../api/collection.ts';
import type { CreateNotes } from './contexts.ts';
import { findTracked } from './ownership.ts';

/** The part of an observation that each kind reads in its own way. */
export type Observed<Spec> = Pick<Observation<Spec>, 'values' | 'attributes' | 'power' | 'unfinished'>;

export const PROJECT_ATTRIBUTE = { project_id: 'The project that vmctl manages it from.' };

export function observationOf<T extends Item, Spec>(
  host: Host,
  collection: Collection<T>,
  item: T,
  { attributes, ...seen }: Observed<Spec>,
): Observation<Spec> {
  const mark = collection.markOf?.(item);
  return { id: item.id, mark, ...seen, attributes: { ...attributes, project_id: host.client.projectId } };
}

/** Whether a search that does not name the item may find it. */
export function isInService<T extends Item>(collection: Collection<T>, item: T): boolean {
  return !collection.labelOf?.(item) && !collection.isInternal?.(item);
}

/** Builds a kind's `observe` and `search`. `read` is passed the record if there is one. */
export function observationsOf<T extends Item, Spec, Notes extends CreateNotes = CreateNotes>(
  collection: Collection<T>,
  read: (host: Host, item: T, object?: Tracked<Spec, Notes>) => Observed<Spec> | Promise<Observed<Spec>>,
): Required<Pick<KindRead<OpenStackClient, Spec, Notes>, 'observe' | 'search'>> {
  const observation = async (host: Host, item: T, object?: Tracked<Spec, Notes>) =>
    observationOf(host, collection, item, await read(host, item, object));
  return {
    async observe(host, object) {
      const [item, ...duplicates] = await findTracked(host, collection, object);
      if (!item) return undefined;
      const [surplus, beingDeleted] = [duplicates.map(({ id }) => id), collection.isBeingDeleted?.(item)];
      return { ...(await observation(host, item, object)), surplus, beingDeleted };
    },
    async search(host, nameOrId) {
      const items =
        nameOrId === undefined
          ? (await listAll(host, collection)).filter((item) => isInService(collection, item))
          : await findByNameOrId(host, collection, nameOrId);
      return Promise.all(items.map((item) => observation(host, item)));
    },
  };
}
