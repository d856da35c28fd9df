/** Moves a custom volume to the trash and back. */

import { type ObjectContext, referenceTo, type TrashCapability } from '../../../../sdk/index.ts';
import { trashLabel, trashName } from '../../../../toolkit/trash.ts';
import { UserError } from '../../../../util/errors.ts';
import type { LxdClient } from '../../api/client.ts';
import { Refusal } from '../../api/errors.ts';
import { routeOf } from '../../api/route.ts';
import { markOf, memberOf, withMark } from '../shared/entity.ts';
import { nameIn, projectOf } from '../shared/scope.ts';
import { type Spec, type VolumeNotes, volumes } from '../volume/entries.ts';
import { bytesOf, whereItIs } from '../volume/find.ts';
import { isInTrash, keptObject, LABEL_KEY, placeNeeds, projectFieldFor, sizeField, withoutLabel } from './label.ts';

async function locate(context: ObjectContext<LxdClient, Spec, VolumeNotes>) {
  await volumes.awaitOperations(context, context.object.spec);
  const object = await whereItIs(context, context.object);
  const entity = await volumes.findOurs(context, object);
  if (!entity) throw new UserError('it has gone from its place', 'Apply again.');
  return { entity, at: { ...context, spec: object.spec } };
}

export const volumeTrash: TrashCapability<LxdClient, Spec, VolumeNotes> = {
  async assess(host, object) {
    const { spec, mark, notes } = await whereItIs(host, object);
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
    await volumes.rename(at, { ...at.spec, name: trashName(spec.name, object.mark) });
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
