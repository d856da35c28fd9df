/** What a change to a profile means for the instances that use it. */
import type { DetachContext, FieldChange, User } from '../../../../sdk/index.ts';
import { isRecord, own } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { withBorrowed, withoutBorrowed } from '../instance/borrowed.ts';
import { deviceNeedsRestart, keyNeedsRestart, replugs } from '../instance/effects.ts';
import { layered, profileSchema } from '../instance/profiles.ts';
import { uuidOf } from '../instance/read.ts';
import { asUser, editUser, usersOf } from '../instance/users.ts';
import type { Place } from '../shared/collection.ts';
import { pick } from '../shared/config.ts';
import type { RawDevices } from '../shared/devices.ts';
import type { Entity } from '../shared/entity.ts';
import { listed } from '../shared/scope.ts';

export interface ProfileUser extends User {
  readonly type: string;
  /** The keys and devices that the instance or one of its later profiles overrides. */
  readonly overridden: { readonly keys: readonly string[]; readonly devices: readonly string[] };
  /** The devices of its earlier profiles, which count wherever this profile has none of that name. */
  readonly beneath: RawDevices;
}

export async function profileUsers(profile: Entity, { host, project }: Place): Promise<ProfileUser[]> {
  const users = await usersOf(host, profile);
  const all = users.length > 0 ? await listed(host, { path: ['profiles'], project }, profileSchema) : [];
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

function deviceIn(devices: unknown, name: string): Record<string, unknown> | undefined {
  const device = isRecord(devices) ? own(devices, name) : undefined;
  return isRecord(device) && 'type' in device ? device : undefined;
}

export function devicesRestart(
  { path: [, name, key], after }: FieldChange,
  { type, overridden, beneath }: ProfileUser,
  field: Omit<FieldChange, 'path'>,
): boolean {
  if (overridden.devices.includes(String(name))) return false;
  if (key === undefined) return true;
  const [was, will] = [field.before, field.after].map(
    (devices) => deviceIn(devices, String(name)) ?? deviceIn(beneath, String(name)),
  );
  // Between two NICs, `type` changes only if this profile begins or ceases to override an earlier one.
  if (was?.type === 'nic' && will?.type === 'nic') return key === 'type' || replugs(String(key), after);
  return deviceNeedsRestart(type, { ...was, ...will }, String(key));
}

/**
 * LXD would replug a changed NIC in every instance at once. So the instances that the plan restarts borrow the NICs that
 * they have now, and each takes the new ones in its turn.
 */
export async function lendNics(context: DetachContext<LxdClient, unknown>, profile: Entity): Promise<void> {
  for (const user of await usersOf(context, profile)) {
    if (!context.usersToRestart.includes(uuidOf(user.instance))) continue;
    await editUser(context, `keep the NICs of ${user.instance.name}`, user, (now) =>
      withBorrowed(
        now,
        pick(now.expanded_devices, (name) => now.expanded_devices[name]?.type === 'nic'),
      ),
    );
  }
}
