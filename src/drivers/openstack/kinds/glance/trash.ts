/** An image is kept while a kept server or volume was made from it. */
import type { TrashCapability } from '../../../../sdk/index.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { fetchExisting, get, list } from '../../api/collection.ts';
import { TRASH_KEY } from '../shared/ownership.ts';
import { asKept, keptAs } from '../shared/trash.ts';
import { images, patch } from './collection.ts';

export const imageTrash: TrashCapability<OpenStackClient, { name: string }> = {
  onlyIfNeeded: true,

  assess: async (host, { id }) => ({ bytes: (await get(host, images, id))?.size ?? undefined }),

  keep: (context) =>
    context.step('keep', async () => {
      const { name, label } = keptAs(context, images, await fetchExisting(context, images, context.id));
      await patch(context, context.id, { name, ...label });
    }),

  restore: (context) =>
    context.step('restore', async () => {
      const { id, spec } = context;
      if (TRASH_KEY in (await fetchExisting(context, images, id)))
        await patch(context, id, { name: spec.name }, [TRASH_KEY]);
    }),

  find: async (host) =>
    (await list(host, images, { owner: host.client.projectId })).flatMap((image) => {
      const kept = asKept(images, image);
      return kept ? { ...kept, bytes: image.size ?? undefined, done: ['upload'] } : [];
    }),
};
