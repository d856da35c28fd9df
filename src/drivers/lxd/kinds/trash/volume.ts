/** Moves a custom volume to the trash and back. */

import * as z from 'zod';
import type { Reference } from '../../../../sdk/index.ts';
import { type ObjectContext, referenceTo, type Tracked, type TrashCapability } from '../../../../sdk/index.ts';
import { trashLabel, trashName } from '../../../../toolkit/trash.ts';
import { UserError } from '../../../../util/errors.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import type { LxdClient } from '../../api/client.ts';
import { isRefusal, Refusal } from '../../api/errors.ts';
import { below, type Route, routeOf } from '../../api/route.ts';
import type { EntrySpec } from '../shared/collection.ts';
import { bytesIn } from '../shared/config.ts';
import { type Entity, markOf, memberOf, withMark } from '../shared/entity.ts';
import type { Entries } from '../shared/entries.ts';
import type { EntryNotes } from '../shared/notes.ts';
import { type Host, nameIn, projectOf } from '../shared/scope.ts';

import { isInTrash, keptObject, LABEL_KEY, placeNeeds, projectFieldFor, sizeField, withoutLabel } from './label.ts';

type Volume = EntrySpec & { name: string; pool: Reference; content_type: string };

const stateSchema = z.object({ usage: z.object({ used: z.number() }).nullish() });

/** The volume under the name that it has now. A new volume may have the old name of a kept one. */
export async function underItsName<Spec extends Volume, E extends Entity>(
  volumes: Entries<Spec, E>,
  host: Host,
  object: Tracked<Spec, EntryNotes>,
): Promise<Tracked<Spec, EntryNotes>> {
  if (!object.kept) return object;
  const spec = { ...object.spec, name: trashName(object.spec.name, object.mark) };
  const entity = await volumes.findByName(host, spec);
  return entity && markOf(entity) ? { ...object, spec } : object;
}

export function volumeTrash<Spec extends Volume, E extends Entity>(
  volumes: Entries<Spec, E>,
): TrashCapability<LxdClient, Spec, EntryNotes> {
  const locate = async (context: ObjectContext<LxdClient, Spec, EntryNotes>) => {
    await volumes.awaitOperations(context, context.object.spec);
    const object = await underItsName(volumes, context, context.object);
    const entity = await volumes.findOurs(context, object);
    if (!entity) throw new UserError('it has gone from its place', 'Apply again.');
    return { entity, at: { ...context, spec: object.spec } };
  };

  /** A dir pool without quotas does not say what a volume uses. */
  const bytesOf = async (host: Host, route: Route, { content_type, config }: Entity) => {
    const state = host.client.get(below(route, 'state'), stateSchema);
    const used = (await tolerating(isRefusal, state))?.usage?.used ?? 0;
    return used > 0 ? used : content_type === 'block' ? bytesIn(config.size) : undefined;
  };

  return {
    async assess(host, object) {
      const { spec, mark, notes } = object;
      const entity = await volumes.findByName(host, spec);
      if (!entity || (markOf(entity)?.token !== mark.token && !notes.unmarked))
        return { refusal: 'it is gone from its place' };
      const needs = placeNeeds(projectOf(host, spec), nameIn(spec.pool));
      return { needs, bytes: await bytesOf(host, volumes.routeTo(host, spec), entity) };
    },

    async keep(context) {
      const { spec, object, until } = context;
      const { entity, at } = await locate(context);
      // A rename would not fail for a stopped user, but take it along.
      const users = entity.used_by.map((url) => routeOf(url).path.join('/')).join(', ');
      if (users) throw new Refusal(`it is still in use (${users})`, undefined, 'Detach it first.');
      const label = { [LABEL_KEY]: trashLabel(spec.name, until) };
      await volumes.change(at, 'label', (now) => ({
        ...now,
        config: withMark({ ...now.config, ...label }, object.mark),
      }));
      if (object.notes.unmarked) await context.note({ unmarked: false });
      await volumes.rename(at, { ...spec, name: trashName(spec.name, object.mark) });
    },

    async restore(context) {
      await volumes.rename((await locate(context)).at, context.spec);
      await volumes.change(context, 'unlabel', (now) => ({ ...now, config: withoutLabel(now.config) }));
    },

    async find(host) {
      const found = (await volumes.entries(host, undefined, {})).map(async ({ entity, place, id }) => {
        const { name, content_type, config } = entity;
        const fields = {
          content_type: String(content_type),
          ...sizeField(config),
          pool: { ...referenceTo(place.parent) },
          ...projectFieldFor(host, place.project),
        };
        const target = memberOf(entity);
        const kept = keptObject(id, entity, target ? { ...fields, target } : fields);
        if (!kept || !isInTrash(entity)) return [];
        const path = ['storage-pools', place.parent, 'volumes', 'custom', name];
        const bytes = await bytesOf(host, { path, project: place.project, target }, entity);
        return { ...kept, bytes, needs: placeNeeds(place.project, place.parent) };
      });
      return (await Promise.all(found)).flat();
    },
  };
}
