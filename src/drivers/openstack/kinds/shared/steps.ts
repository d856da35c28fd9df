/** The create and delete steps that the kinds share. */
import type { NotePatch } from '../../../../sdk/index.ts';
import { HostError } from '../../../../util/errors.ts';
import { type Collection, findByNameOrId, type Item, post, remove } from '../../api/collection.ts';
import { retryOnConflict } from '../../api/waits.ts';
import type { Create, CreateNotes, Step } from './contexts.ts';
import { awaitUnansweredCreate } from './ownership.ts';

/**
 * Creates the object unless it exists, and returns its id. If the reply is lost, it looks for the object and does not
 * send the call again. `describe` returns the object's fields, with the mark, and may add to the notes that are
 * committed before the call. `send` makes the call, and returns the id.
 */
export async function createObject<Notes extends CreateNotes, Fields extends { readonly name?: string }>(
  context: Create<unknown, Notes>,
  collection: Collection<Item>,
  describe: (notes: NotePatch<Notes>) => Promise<Fields & Record<string, unknown>>,
  send = (fields: Fields) => post(context, collection, fields),
): Promise<string> {
  if (context.object.id !== undefined) return context.object.id;
  const notes: NotePatch<Notes> = {};
  const fields = await describe(notes);
  if (!collection.markOf && fields.name !== undefined) {
    notes.name = fields.name;
    notes.namesakes = (await findByNameOrId(context, collection, fields.name)).map(({ id }) => id);
  }
  await context.note({ ...notes, sentAt: Date.now() });
  return context.make('create', async () => {
    try {
      return await send(fields);
    } catch (error) {
      if (!(error instanceof HostError) || error.outcome !== 'unknown') throw error;
      const [created] = await awaitUnansweredCreate(context, collection, context.object).catch(() => []);
      if (!created) throw error;
      return created.id;
    }
  });
}

/** Deletes an object that is gone once the call returns. `beforeAttempt` runs the steps that must precede each try. */
export async function deleteObject(
  context: Step<unknown>,
  collection: Collection<Item>,
  beforeAttempt?: () => Promise<void>,
): Promise<void> {
  const { id } = context.object;
  if (id === undefined) return;
  await retryOnConflict(context, async () => {
    await beforeAttempt?.();
    await context.step('delete', () => remove(context, collection, id));
  });
}
