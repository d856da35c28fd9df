/** What a change to a profile means for the instances that use it. */
import type { DetachContext, FieldChange, User } from '../../../../sdk/index.ts';
import { own } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { deviceNeedsRestart, keyNeedsRestart } from '../instance/effects.ts';
import { layered, profilesIn } from '../instance/profiles.ts';
import { uuidOf } from '../instance/read.ts';
import { asUser, editUser, usersOf } from '../instance/users.ts';
import { UNPLUGGED, withBorrowed, withoutBorrowed } from '../nics/borrowed.ts';
import { exchangesNics, isNic, nicsOnlyIn, replugs } from '../nics/changes.ts';
import type { Place } from '../shared/collection.ts';
import { pick } from '../shared/config.ts';
import { plannedDevices, type RawDevices, type Setup } from '../shared/devices.ts';
import type { Entity } from '../shared/entity.ts';

export interface ProfileUser extends User {
  readonly type: string;
  /** The keys and devices that the instance or one of its later profiles overrides. */
  readonly overridden: { readonly keys: readonly string[]; readonly devices: readonly string[] };
  /** The devices of its earlier profiles, which count wherever this profile has none of that name. */
  readonly beneath: RawDevices;
}

export async function profileUsers(profile: Entity, { host, project }: Place): Promise<ProfileUser[]> {
  const users = await usersOf(host, profile);
  const all = users.length > 0 ? await profilesIn(host, project) : [];
  return users.map((user) => {
    const { type, profiles } = user.instance;
    const at = profiles.lastIndexOf(profile.name);
    const above = layered(all, profiles.slice(at + 1), withoutBorrowed(user.instance));
    return {
      ...asUser(user),
      type,
      overridden: { keys: Object.keys(above.config), devices: Object.keys(above.devices) },
      beneath: layered(all, profiles.slice(0, at)).devices,
    };
  });
}

export function configRestarts({ path: [, key] }: FieldChange, { type, overridden }: ProfileUser): boolean {
  return key === undefined || (keyNeedsRestart(type, String(key)) && !overridden.keys.includes(String(key)));
}

export function devicesRestart(
  { path: [, name, key] }: FieldChange,
  { type, overridden, beneath }: ProfileUser,
  field: Omit<FieldChange, 'path'>,
): boolean {
  if (overridden.devices.includes(String(name))) return false;
  if (key === undefined) return true;
  const over = (devices: unknown) => {
    const planned = plannedDevices(devices);
    const all = { ...beneath, ...pick(planned, (one) => planned[one]?.type !== undefined) };
    return pick(all, (one) => !overridden.devices.includes(one));
  };
  const [before, after] = [over(field.before), over(field.after)];
  const [was, will] = [own(before, String(name)), own(after, String(name))];
  // Between two NICs, `type` changes only if this profile begins or ceases to override an earlier one.
  if (isNic(was) && isNic(will)) return key === 'type' || replugs(String(key));
  if ((isNic(was) || isNic(will)) && exchangesNics(before, after)) return true;
  return deviceNeedsRestart(type, { ...was, ...will }, String(key));
}

/**
 * LXD would replug a changed NIC in every instance at once. So the instances that the plan restarts borrow the NICs that
 * they have now, and each takes the new ones in its turn. Until then it hides a NIC that replaces one under another key.
 */
export async function lendNics(context: DetachContext<LxdClient, unknown>, profile: Entity & Setup, next: RawDevices) {
  const newcomers = exchangesNics(profile.devices, next) ? nicsOnlyIn(next, profile.devices) : [];
  for (const user of await usersOf(context, profile)) {
    if (!context.usersToRestart.includes(uuidOf(user.instance))) continue;
    await editUser(context, `keep the NICs of ${user.instance.name}`, user, (now) =>
      withBorrowed(now, {
        ...Object.fromEntries(newcomers.map((name) => [name, UNPLUGGED])),
        ...pick(now.expanded_devices, (name) => isNic(now.expanded_devices[name])),
      }),
    );
  }
}
