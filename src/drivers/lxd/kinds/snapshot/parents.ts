/** Finds the instance or the volume that a snapshot is of, also after it was renamed. */

import { known, type Planned, type Reference, referenceTo } from '../../../../sdk/index.ts';
import { isUuid } from '../../../../util/uuid.ts';
import type { Route } from '../../api/route.ts';
import { type Instance, instanceSchema, instancesIn, routeTo, uuidOf } from '../instance/read.ts';
import type { Config } from '../shared/config.ts';
import { creationOf, type Entity, markOf, memberOf } from '../shared/entity.ts';
import { listedBelow } from '../shared/extras.ts';
import { type Host, idOf, plannedName, plannedProject, projectOf, projectsWith } from '../shared/scope.ts';
import { withShortName } from '../shared/snapshot-marks.ts';
import { isInTrash } from '../trash/label.ts';
import { volumes } from '../volume/entries.ts';
import { findMoved } from '../volume/find.ts';

interface ParentFields {
  instance?: Reference;
  volume?: Reference;
  pool?: Reference;
  project?: Reference;
}

export interface Parent {
  readonly route: Route;
  readonly id: string;
  readonly values: ParentFields;
  readonly config: Config;
  readonly createdAt: string | null;
  /** The name that the snapshot's spec has for it, if it was found elsewhere. */
  readonly movedFrom?: string;
}

function instanceParent(host: Host, project: string, instance: Instance): Parent {
  const { name, config } = instance;
  const values = { instance: referenceTo(uuidOf(instance), name), project: referenceTo(project) };
  return {
    route: routeTo(project, name),
    id: idOf(host, project, name),
    values,
    config,
    createdAt: creationOf(instance),
  };
}

async function findInstanceParent(host: Host, project: string, name: string, id: unknown): Promise<Parent | undefined> {
  const uuid = typeof id === 'string' && isUuid(id) ? id : undefined;
  const named = host.bulk
    ? (await instancesIn(host, project)).find((item) => item.name === name)
    : await host.client.find(routeTo(project, name), instanceSchema);
  if (named && (uuid ?? uuidOf(named)) === uuidOf(named)) return instanceParent(host, project, named);
  if (!uuid) return undefined;
  const withId = async (where: string) => (await instancesIn(host, where)).find((item) => uuidOf(item) === uuid);
  const renamed = await withId(project);
  if (renamed) return { ...instanceParent(host, project, renamed), movedFrom: name === uuid ? undefined : name };
  for (const other of await projectsWith(host)) {
    const moved = await withId(other);
    // Without a date it may be a copy, whose snapshots are not deleted.
    if (moved) return { ...instanceParent(host, other, moved), movedFrom: name, createdAt: null };
  }
  return undefined;
}

/** In the middle of a move, two members of a cluster have the volume. `member` is then the one with the data. */
async function volumeParent(host: Host, { project, pool, volume }: ParentFields, member?: unknown) {
  const place = {
    pool: referenceTo(plannedName(pool) ?? 'default'),
    project: referenceTo(projectOf(host, { project })),
  };
  const all = (await volumes.entries(host, plannedName(volume) ?? '', place)).map(({ entity }) => entity);
  const found = all.find((one) => memberOf(one) === member) ?? all[0];
  return found && volumeAsParent(host, place, found);
}

function volumeAsParent(host: Host, { project, pool }: ParentFields & { pool: Reference }, entity: Entity): Parent {
  const { name, config } = entity;
  const route = volumes.routeTo(host, {
    name,
    pool,
    project,
    target: memberOf(entity),
    content_type: 'filesystem',
    config,
  });
  const id = idOf(host, route.project, pool.$to, name);
  const values = { volume: referenceTo(id, name), pool, project: referenceTo(route.project ?? '') };
  // The date is left out, since it proves nothing about a volume that has moved.
  return { route, id: `volume:${id}`, values, config, createdAt: null };
}

function fieldsOf({
  name,
  pool,
  project,
}: {
  name?: string | null;
  pool?: Reference | null;
  project?: Reference | null;
}) {
  return { volume: referenceTo(name ?? ''), pool: pool ?? undefined, project: project ?? undefined };
}

/** Undefined while it is unknown, or if it does not exist. */
export async function parentOf(host: Host, spec: Partial<Planned<ParentFields>>): Promise<Parent | undefined> {
  const target = known(spec.instance ?? spec.volume);
  const [project, name] = [plannedProject(host, spec), plannedName(target)];
  if (!project || !name) return undefined;
  if (!spec.volume) return findInstanceParent(host, project, name, target?.$to);
  const pool = plannedName(spec.pool) ?? 'default';
  const fields = { volume: referenceTo(name), pool: referenceTo(pool), project: referenceTo(project) };
  const record = host.recorded().find(({ incarnation }) => incarnation === target?.incarnation);
  const token = record?.mark.token;
  const inPlace = await volumeParent(host, fields, record?.notes.member);
  // After a swap, another volume has its name.
  const isElsewhere = !inPlace || (markOf(inPlace)?.token ?? token) !== token;
  const moved = isElsewhere && token && (await findMoved(host, token, idOf(host, project, pool, name), pool));
  const parent = moved && (await volumeParent(host, fieldsOf(moved.values)));
  return parent ? { ...parent, movedFrom: name } : inPlace;
}

/** The instances or volumes, as the spec has it, that have the name of its parent or are in the trash. */
export async function parentsLike(host: Host, spec: ParentFields): Promise<Parent[]> {
  const project = projectOf(host, spec);
  const fits = (one: Pick<Entity, 'name' | 'config'>) =>
    isInTrash(one) || one.name === plannedName(spec.instance ?? spec.volume);
  if (!spec.volume)
    return (await instancesIn(host, project)).filter(fits).map((one) => instanceParent(host, project, one));
  const place = { project: referenceTo(project), pool: referenceTo(plannedName(spec.pool) ?? 'default') };
  const found = (await volumes.entries(host, undefined, place)).filter(({ entity }) => fits(entity));
  return found.map(({ entity }) => volumeAsParent(host, place, entity));
}

/** Also those in the trash. */
export async function allParents(host: Host): Promise<Parent[]> {
  const parents: Parent[] = [];
  for (const project of await projectsWith(host))
    for (const item of await instancesIn(host, project)) parents.push(instanceParent(host, project, item));
  for (const { entity, place } of await volumes.entries(host, undefined, {}))
    parents.push(
      volumeAsParent(host, { project: referenceTo(place.project ?? ''), pool: referenceTo(place.parent) }, entity),
    );
  return parents;
}

export async function snapshotsOf(host: Host, { route }: Parent): Promise<Entity[]> {
  if (!host.bulk || route.path[0] !== 'instances') return listedBelow(host, route, 'snapshots');
  const instance = (await instancesIn(host, route.project ?? '')).find(({ name }) => name === route.path[1]);
  return instance?.snapshots.map(withShortName) ?? [];
}
