import * as z from 'zod';
import type { KindDefinition } from '../../../../sdk/index.ts';
import type { JsonObject } from '../../../../util/json.ts';
import type { LocalClient } from '../../api/client.ts';

export const triggers = z.unknown().optional().describe('Any value. When it changes, the resource is replaced.');

export type GeneratedNotes = {
  /** The attributes. Null once the resource has been deleted. */
  generated?: JsonObject | null;
};

type Behaviour<Spec> = Pick<KindDefinition<LocalClient, Spec, GeneratedNotes>, 'read' | 'write' | 'trash'>;

/** Returns the behaviour of a value that is generated once and exists only in the state. */
export function generated<Spec>(generate: (spec: Spec) => JsonObject | Promise<JsonObject>): Behaviour<Spec> {
  return {
    read: {
      async observe(_, { mark, notes }) {
        return notes.generated ? { id: mark.token, values: {}, attributes: notes.generated } : undefined;
      },
    },
    write: {
      async create(context) {
        await context.make('generate', async () => {
          await context.note({ generated: await generate(context.spec) });
          return context.object.mark.token;
        });
      },
      delete: (context) => context.step('forget', () => context.note({ generated: null })),
    },
    // Keeping its record keeps the value.
    trash: {},
  };
}
