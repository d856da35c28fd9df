/** The instances that use a profile, a network or an ACL. */
import type { StepContext, User } from '../../../../sdk/index.ts';
import { equal, mapValues } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/errors.ts';
import { routeOf } from '../../api/route.ts';
import { borrowedNames } from '../nics/borrowed.ts';
import type { Config } from '../shared/config.ts';
import { type Entity, edit, markOf } from '../shared/entity.ts';
import { lockOn } from '../shared/locks.ts';
import type { Host } from '../shared/scope.ts';
import {
  type Instance,
  instanceSchema,
  instancesIn,
  isRunning,
  type LocatedInstance,
  routeTo,
  uuidOf,
} from './read.ts';

type Context = StepContext<LxdClient, unknown>;

export async function usersOf(host: Host, { used_by }: Entity): Promise<LocatedInstance[]> {
  const users = used_by.map(routeOf).map(async ({ path: [collection, name = '', ...rest], project = 'default' }) => {
    if (collection !== 'instances' || rest.length > 0) return [];
    const route = routeTo(project, name);
    const instance = host.bulk
      ? (await instancesIn(host, project)).find((item) => item.name === name)
      : await host.client.find(route, instanceSchema);
    return instance ? [{ route, instance }] : [];
  });
  return (await Promise.all(users)).flat();
}

export function asUser({ instance }: LocatedInstance): User {
  return { id: uuidOf(instance), name: instance.name, running: isRunning(instance) };
}

/** Changes a user in a step of the object that it uses, unless the change makes no difference. */
export async function editUser(
  context: Context,
  step: string,
  { route, instance }: LocatedInstance,
  change: (current: Instance) => Instance,
): Promise<void> {
  if (equal(change(instance), instance)) return;
  await context.step(step, () => unlessMissing(edit(context, route, instanceSchema, change)), [lockOn(context, route)]);
}

/** Makes the borrowed devices of this state's instances let go of an object, which they would keep from being deleted. */
export async function releaseBorrowed(context: Context, entity: Entity, release: (device: Config) => Config) {
  for (const user of await usersOf(context, entity)) {
    if (markOf(user.instance)?.state !== context.object.mark.state) continue;
    await editUser(context, `detach from ${user.instance.name}`, user, (now) => ({
      ...now,
      devices: mapValues(now.devices, (device, name) => (borrowedNames(now).includes(name) ? release(device) : device)),
    }));
  }
}
