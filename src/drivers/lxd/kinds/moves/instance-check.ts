/** Reports at plan what an instance would lose in a move, or would not find where it arrives. */

import * as z from 'zod';
import { known, type Planned, type Problem } from '../../../../sdk/index.ts';
import { listOf } from '../../../../transport/reply.ts';
import { below } from '../../api/route.ts';
import { NAME_CLAIM } from '../instance/claims.ts';
import type { InstanceCheckContext, TrackedInstance } from '../instance/contexts.ts';
import { layered, profilesIn } from '../instance/profiles.ts';
import { type FullInstance, instancesIn, type LocatedInstance, movedRoot, uuidOf } from '../instance/read.ts';
import type { InstanceSpec } from '../instance/schema.ts';
import { withoutBorrowed } from '../nics/borrowed.ts';
import { pluggedIn } from '../nics/unplugged.ts';
import { pick } from '../shared/config.ts';
import { missingObjects } from '../shared/device-checks.ts';
import {
  isRoot,
  plannedDevices,
  type RawDevices,
  rawDevices,
  readDevices,
  rootPool,
  volumesIn,
} from '../shared/devices.ts';
import { entitySchema, memberOf } from '../shared/entity.ts';
import { claimWithin, type Host, idOf, isTrue, listed, nameIn, plannedName, projectOf } from '../shared/scope.ts';
import { isMoving } from './marker.ts';
import { lackOfRoom, lostBackups, roomIn } from './transfer.ts';

/** What its root disk uses. A pool without quotas does not say. */
export function rootBytes({ expanded_devices, state }: FullInstance): number | undefined {
  const root = Object.keys(expanded_devices).find((name) => isRoot(expanded_devices[name])) ?? '';
  return Math.max(0, state?.disk?.[root]?.usage ?? 0) || undefined;
}

export function handMadeDevices({ instance }: LocatedInstance, { formerSpecs }: TrackedInstance): RawDevices {
  const isDeclared = (name: string) => formerSpecs.some(({ devices }) => Object.hasOwn(devices, name));
  return pick(withoutBorrowed(pluggedIn(instance)).devices, (name) => !isDeclared(name));
}

interface Origin extends LocatedInstance {
  readonly host: Host;
  readonly object: TrackedInstance;
}

/** What the manifest does not describe, that the instance or its snapshots need, and that `project` on `host` lacks. */
export async function missingOnArrival(host: Host, project: string, spec: Planned<InstanceSpec>, origin: Origin) {
  const { instance, object, route } = origin;
  const devices = pick(handMadeDevices(origin, object), (name) => !Object.hasOwn(plannedDevices(spec.devices), name));
  const target = { ...host, leaving: new Set<string>(), tracks: () => false };
  const problems: Problem[] = (await missingObjects(target, project, readDevices(host, project, devices))).map(
    ({ path: [, name], message }) => ({
      path: [],
      message: `its device "${name}" was added by hand, and cannot move with it: ${message} there`,
      remedy: 'Make that there first, or declare or remove the device.',
    }),
  );

  const declared = known(spec.profiles)?.map(plannedName) ?? [];
  const present = ['default', ...declared, ...(await profilesIn(host, project)).map(({ name }) => name)];
  const snapshotSchema = entitySchema.extend({ profiles: listOf(z.string()) });
  const snapshots = await listed(origin.host, below(route, 'snapshots'), snapshotSchema);
  const dropped = object.formerSpecs.flatMap(({ profiles = [] }) => profiles.map(nameIn));
  const needs = [
    ...instance.profiles.filter((name) => !dropped.includes(name)).map((name) => ({ name, user: 'it' })),
    ...snapshots.flatMap((one) => one.profiles.map((name) => ({ name, user: `its snapshot "${one.name}"` }))),
  ];
  for (const { name, user } of needs.filter(({ name }) => !present.includes(name)))
    problems.push({
      path: [],
      message: `${user} has the profile "${name}", which the project ${project} lacks where it moves to`,
      remedy: 'Make a profile of that name there first. It may be empty.',
    });
  return problems;
}

/** The pool that its root disk will be in, as far as the plan can tell. */
export async function plannedRootPool(host: Host, project: string, spec: Planned<InstanceSpec>, own: RawDevices) {
  const { pool } = Object.values(plannedDevices(spec.devices)).find(isRoot) ?? {};
  if (pool !== undefined) return typeof pool === 'string' ? pool : undefined;
  const names = known(spec.profiles)?.map((one) => plannedName(one) ?? '') ?? ['default'];
  return rootPool(own) ?? rootPool(layered(await profilesIn(host, project), names).devices);
}

/** A server that stops in the middle of its own move leaves both instances, and nothing says which is whole. */
async function twinsOf(context: InstanceCheckContext, { instance }: LocatedInstance, projects: readonly string[]) {
  const found: string[] = [];
  for (const project of isMoving(instance) ? new Set(projects) : [])
    for (const other of await instancesIn(context, project))
      if (uuidOf(other) === uuidOf(instance) && isMoving(other)) found.push(`${other.name} in the project ${project}`);
  const message = `the server did not finish moving it, and has both ${found.join(' and ')}`;
  const remedy = 'See which is whole, which is the older unless the server was deleting that, and delete the other.';
  return found.length > 1 ? [{ path: [], message, remedy }] : [];
}

async function projectProblems(context: InstanceCheckContext, origin: Origin, project: string): Promise<Problem[]> {
  const { spec, isFreed } = context;
  const isTaken = (await instancesIn(context, project)).some(({ name }) => name === spec.name);
  if (!isTaken || isFreed(claimWithin(NAME_CLAIM, 'name', spec.project, spec.name)))
    return missingOnArrival(context, project, spec, origin);
  const message = `the project ${project} already has an instance named ${String(spec.name)}`;
  return [{ path: ['project'], message, remedy: 'Choose another name.' }];
}

async function memberProblems(context: InstanceCheckContext, { route, instance }: LocatedInstance, member: string) {
  const problems: Problem[] = [];
  if (isTrue(instance.expanded_config['security.protection.delete'])) {
    const message = 'security.protection.delete is set on it, and a move to another member deletes it on this one';
    problems.push({ path: ['target'], message, remedy: 'Unset that key, and apply that first.' });
  }
  for (const { pool, name } of volumesIn(instance.expanded_devices)) {
    const id = idOf(context, route.project, pool, name);
    const all = await listed(
      context,
      { path: ['storage-pools', pool, 'volumes', 'custom'], project: route.project },
      entitySchema,
    );
    const isThere = all.some((one) => one.name === name && (memberOf(one) ?? member) === member);
    if (isThere || (context.tracks('lxd.volume', id) && !context.keepsField(id, 'target'))) continue;
    const message = `its volume "${id}" is not on ${member}`;
    problems.push({ path: ['target'], message, remedy: 'Give that the same target, with lifecycle.keep_data.' });
  }
  return problems;
}

/** For an update. `project` is the one that it will be in, unless that does not exist yet. */
export async function checkInstanceMove(context: InstanceCheckContext, found: LocatedInstance, project?: string) {
  const { spec, object, changed } = context;
  if (!object || found.mayBeCopy) return;
  const { route, instance } = found;
  const projects = [route.project, project, ...object.formerSpecs.map((one) => projectOf(context, one))];
  const problems: Problem[] = await twinsOf(
    context,
    found,
    projects.filter((one) => one !== undefined),
  );

  const target = changed('target') ? known(spec.target) : undefined;
  const member = target !== memberOf(instance) && !target?.startsWith('@') ? target : undefined;
  const pool = await plannedPoolChange(context, found, project);
  const changesProject = project !== route.project && changed('project');
  if (changesProject && project)
    problems.push(...(await projectProblems(context, { ...found, host: context, object }, project)));
  if (member) problems.push(...(await memberProblems(context, found, member)));
  if (changesProject || member || pool) {
    const to = pool ?? rootPool(instance.expanded_devices);
    const room = await roomIn(context, to, member ?? memberOf(instance), rootBytes(instance));
    problems.push(...(await lostBackups(context, route)), ...lackOfRoom(room, []));
  }
  for (const problem of problems) context.refuse(problem);
}

async function plannedPoolChange(context: InstanceCheckContext, found: LocatedInstance, project?: string) {
  const { spec, object } = context;
  if (!object || !project || !context.changed('devices')) return undefined;
  const pool = await plannedRootPool(context, project, spec, handMadeDevices(found, object));
  const stays = [
    rootPool(found.instance.expanded_devices),
    movedRoot(found.instance, object) && rootPool(rawDevices(object.spec.devices)),
  ];
  return stays.includes(pool) ? undefined : pool;
}
