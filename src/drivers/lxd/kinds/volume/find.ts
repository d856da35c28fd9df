/** Finds a volume, also in the trash, in the middle of a move, or after somebody has moved it. */
import * as z from 'zod';
import { type Observation, referenceTo } from '../../../../sdk/index.ts';
import { trashName } from '../../../../toolkit/trash.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { isRefusal, unlessForbidden } from '../../api/errors.ts';
import { outlastVolumeMoves } from '../../api/operations.ts';
import { below, type Route } from '../../api/route.ts';
import { parkingName } from '../moves/marker.ts';
import { bytesIn } from '../shared/config.ts';
import { type Entity, markOf, memberOf } from '../shared/entity.ts';
import { unfinishedMove } from '../shared/moved.ts';
import { type Host, idOf, isTrue, nameIn, projectConfig, projectOf, uncached } from '../shared/scope.ts';
import { type Spec, type TrackedVolume, volumes } from './entries.ts';

/**
 * Finds a volume with this token in its mark, in any place but that with the id `former`. For a client that may not
 * list pools, it looks only in `pool`.
 */
export async function findMoved(
  host: Host,
  token: string,
  former: string,
  pool: string,
): Promise<Observation<Spec> | undefined> {
  const all =
    (await unlessForbidden(volumes.entries(host, undefined, {}))) ??
    (await volumes.entries(host, undefined, { pool: referenceTo(pool) }));
  const moved = all.find(({ id, entity }) => markOf(entity)?.token === token && id !== former);
  return moved && volumes.observation(moved.entity, moved.place);
}

/** Whether vmctl may have left it, or a copy of it, anywhere but in its recorded place. */
function mayBeUnderWay({ formerSpecs, notes, spare }: TrackedVolume): boolean {
  return formerSpecs.length > 1 || !!notes.member || spare === 'copy';
}

/** Each volume with its token in a place that an unfinished move may have reached, as a spec of that place. */
export async function copiesOf(host: Host, object: TrackedVolume): Promise<Spec[]> {
  const { spec, formerSpecs, mark, notes, spare } = object;
  const names = [...formerSpecs.map(({ name }) => name), parkingName(mark), trashName(spec.name, mark)];
  const found = new Map<string, Spec>();
  const places = new Map(formerSpecs.map((one) => [`${projectOf(host, one)}/${nameIn(one.pool)}`, one]));
  // Only a copy can outlive a killed run. An edit or a rename does not.
  if (places.size > 1 || notes.member || spare === 'copy')
    for (const place of places.values()) await outlastVolumeMoves(host, projectOf(host, place));
  for (const { project, pool } of places.values()) {
    const place = { project: referenceTo(projectOf(host, { project })), pool };
    for (const { entity } of await volumes.entries(uncached(host), undefined, place)) {
      if (markOf(entity)?.token !== mark.token || !names.includes(entity.name)) continue;
      const copy = { ...spec, project, pool, name: entity.name, target: memberOf(entity) };
      // Projects may share their volumes.
      const key = [await volumeProject(host, projectOf(host, copy)), nameIn(pool), copy.name, copy.target].join('/');
      if (!found.has(key)) found.set(key, copy);
    }
  }
  return [...found.values()];
}

/** The project that stores the volumes of this one. */
export async function volumeProject(host: Host, project: string): Promise<string> {
  const config = project === 'default' ? undefined : await projectConfig(host, project);
  return !config || isTrue(config['features.storage.volumes']) ? project : 'default';
}

/** The volume with a spec of the place that it has now. Another volume may have taken its old one. */
export async function whereItIs(host: Host, object: TrackedVolume): Promise<TrackedVolume> {
  const { spec, mark, notes, kept } = object;
  if (mayBeUnderWay(object)) {
    const found = (await copiesOf(host, object)).find(({ target }) => (notes.member ?? target) === target);
    // A move gives it a new date.
    if (found) return { ...object, spec: found, attributes: {} };
  }
  // The list that a refresh shares must not be older than a create or a delete that has yet to be waited for.
  const reader = object.id === undefined || object.deleting ? uncached(host) : host;
  const inPlace = !kept && (await volumes.findByName(reader, spec));
  if (inPlace && markOf(inPlace)?.token === mark.token) return object;
  const renamed = { ...spec, name: kept ? trashName(spec.name, mark) : parkingName(mark) };
  const entity = await volumes.findByName(reader, renamed);
  return entity && markOf(entity) ? { ...object, spec: renamed } : object;
}

export async function observe(host: Host, tracked: TrackedVolume) {
  const object = await whereItIs(host, tracked);
  const { id, spec, mark, deleting, notes } = object;
  const found = await volumes.observe(mayBeUnderWay(object) ? uncached(host) : host, object);
  if (found && 'id' in found && notes.member)
    return { ...found, unfinished: { reason: 'its move to another member did not finish', restart: false } };
  if (found || id === undefined || deleting || object.spare) return found;
  const pool = nameIn(spec.pool);
  const moved = await findMoved(host, mark.token, idOf(host, projectOf(host, spec), pool, spec.name), pool);
  if (!moved) return undefined;
  const project = projectOf(host, { project: moved.values.project ?? undefined });
  return { ...moved, foundAs: `the volume "${moved.id}"`, project, unfinished: unfinishedMove(host, spec, project) };
}

const stateSchema = z.object({ usage: z.object({ used: z.number() }).nullish() });

/** A dir pool without quotas does not say what a volume uses. */
export async function bytesOf(host: Host, route: Route, { content_type, config }: Entity): Promise<number | undefined> {
  const state = host.client.get(below(route, 'state'), stateSchema);
  const used = (await tolerating(isRefusal, state))?.usage?.used ?? 0;
  return used > 0 ? used : content_type === 'block' ? bytesIn(config.size) : undefined;
}
