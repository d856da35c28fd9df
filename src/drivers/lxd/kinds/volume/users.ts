import { routeOf } from '../../api/route.ts';
import { instancesIn, type LocatedInstance, routeTo } from '../instance/read.ts';
import { volumesIn } from '../shared/devices.ts';
import { type Entity, memberOf } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';

/** The instances that have a volume attached. The server's own list leaves out those that get it from a profile. */
export async function volumeUsers(host: Host, volume: Entity, project: string | undefined, pool: string) {
  if (volume.used_by.length === 0) return [];
  const projects = new Set([project ?? 'default', ...volume.used_by.map((url) => routeOf(url).project ?? 'default')]);
  const users: LocatedInstance[] = [];
  for (const name of projects)
    for (const instance of await instancesIn(host, name)) {
      const isAttached = volumesIn(instance.expanded_devices).some(
        (one) => one.pool === pool && one.name === volume.name,
      );
      if (isAttached && (memberOf(volume) ?? memberOf(instance)) === memberOf(instance))
        users.push({ route: routeTo(name, instance.name), instance });
    }
  return users;
}
