/** Keeps a pool or a project. It is only labelled, since the server renames neither while something is in it. */
import type { TrashCapability } from '../../../../sdk/index.ts';
import { trashLabel } from '../../../../toolkit/trash.ts';
import type { JsonObject } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import type { EntrySpec } from '../shared/collection.ts';
import type { Entity } from '../shared/entity.ts';
import type { Entries } from '../shared/entries.ts';
import type { EntryNotes } from '../shared/notes.ts';
import { keptObject, LABEL_KEY, withoutLabel } from './label.ts';

export function heldInTrash<Spec extends EntrySpec & { name: string }, E extends Entity>(
  entries: Entries<Spec, E>,
  fieldsOf: (entity: E) => JsonObject = () => ({}),
): TrashCapability<LxdClient, Spec, EntryNotes> {
  return {
    onlyIfNeeded: true,
    name: 'held',
    keep(context) {
      const label = { [LABEL_KEY]: trashLabel(context.spec.name, context.until) };
      return entries.change(context, 'label', (now) => ({ ...now, config: { ...now.config, ...label } }));
    },
    restore: (context) => entries.change(context, 'unlabel', (now) => ({ ...now, config: withoutLabel(now.config) })),
    find: async (host) => (await entries.all(host)).flatMap((one) => keptObject(one.name, one, fieldsOf(one)) ?? []),
  };
}
