/** Servers and volumes keep their mark in their metadata, which Nova and Cinder edit alike. */

import type { ObjectContext, UpdateContext } from '../../../../sdk/index.ts';
import { formatMark, type Mark } from '../../../../sdk/index.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { type Collection, type Host, type Item, pathOf } from '../../api/collection.ts';
import { unless } from '../../api/errors.ts';
import { MARK_KEY } from '../../api/ownership.ts';
import { droppedKeys } from './fields.ts';

export function markMetadata(mark: Mark): Record<string, string> {
  return { [MARK_KEY]: formatMark(mark) };
}

function merge({ client }: Host, collection: Collection<Item>, id: string, metadata: object): Promise<unknown> {
  return client.call(collection.service, 'POST', pathOf(collection, id, 'metadata'), {
    json: { metadata },
    repeatable: true,
  });
}

export async function updateMetadata<Spec extends { metadata?: Record<string, string> }>(
  context: UpdateContext<OpenStackClient, Spec>,
  collection: Collection<Item>,
): Promise<void> {
  const { id, spec, client } = context;
  if (!context.changed('metadata')) return;
  await context.step('metadata', async () => {
    await merge(context, collection, id, spec.metadata ?? {});
    for (const key of droppedKeys<'metadata'>(context, 'metadata'))
      await unless([404], client.call(collection.service, 'DELETE', pathOf(collection, id, 'metadata', key)));
  });
}

export function metadataMarkRewriter(collection: Collection<Item>) {
  return (context: ObjectContext<OpenStackClient, unknown>) =>
    context.step('mark', () => merge(context, collection, context.id, markMetadata(context.object.mark)));
}
