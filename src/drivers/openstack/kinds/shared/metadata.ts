/** Servers and volumes keep their mark in their metadata. Nova and Cinder have the same API for it. */

import { formatMark, type Mark } from '../../../../sdk/index.ts';
import { type Collection, type Host, type Item, pathOf } from '../../api/collection.ts';
import { unless } from '../../api/errors.ts';
import type { OnObject, Update } from './contexts.ts';
import { droppedKeys } from './dropped-keys.ts';
import { isOwnKey, MARK_KEY } from './ownership.ts';

export function markMetadata(mark: Mark): Record<string, string> {
  return { [MARK_KEY]: formatMark(mark) };
}

export function withoutMark(entries: Readonly<Record<string, string>>): Record<string, string> {
  return Object.fromEntries(Object.entries(entries).filter(([key]) => !isOwnKey(key)));
}

export function mergeMetadata(
  { client }: Host,
  collection: Collection<Item>,
  id: string,
  metadata: object,
): Promise<unknown> {
  return client.call(collection.service, 'POST', pathOf(collection, id, 'metadata'), {
    json: { metadata },
    repeatable: true,
  });
}

export async function removeMetadata(
  { client }: Host,
  collection: Collection<Item>,
  id: string,
  keys: readonly string[],
): Promise<void> {
  for (const key of keys)
    await unless([404], client.call(collection.service, 'DELETE', pathOf(collection, id, 'metadata', key)));
}

export async function updateMetadata<Spec extends { metadata?: Record<string, string> }>(
  context: Update<Spec>,
  collection: Collection<Item>,
): Promise<void> {
  const { id, spec } = context;
  if (!context.changed('metadata')) return;
  await context.step('metadata', async () => {
    await mergeMetadata(context, collection, id, spec.metadata ?? {});
    await removeMetadata(context, collection, id, droppedKeys<'metadata'>(context, 'metadata'));
  });
}

export function metadataMarkRewriter(collection: Collection<Item>) {
  return (context: OnObject<unknown>) =>
    context.step('mark', () => mergeMetadata(context, collection, context.id, markMetadata(context.object.mark)));
}
