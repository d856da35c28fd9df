/**
 * A borrowed device is a temporary copy of a profile's device, set on the instance itself. It overrides the profile, so
 * LXD leaves the running device as it is when the profile changes or is deleted. The instance's next update drops it.
 */
import type { Observation } from '../../../../sdk/index.ts';
import { own } from '../../../../util/json.ts';
import { type Config, MARK_KEY, pick } from '../shared/config.ts';
import type { Setup } from '../shared/devices.ts';

/** Lists the names of the borrowed devices. */
export const BORROWED_KEY = `${MARK_KEY}.borrowed`;

export function borrowedNames({ config }: Pick<Setup, 'config'>): string[] {
  return config[BORROWED_KEY]?.split(',') ?? [];
}

/** Borrows those of `devices` that the instance does not override. */
export function withBorrowed<I extends Setup>(instance: I, devices: Setup['devices']): I {
  const added = pick(devices, (name) => !Object.hasOwn(instance.devices, name));
  if (Object.keys(added).length === 0) return instance;
  const names = [...borrowedNames(instance), ...Object.keys(added)].join(',');
  return {
    ...instance,
    devices: { ...instance.devices, ...added },
    config: { ...instance.config, [BORROWED_KEY]: names },
  };
}

export function withoutBorrowed<I extends Setup>(instance: I): I {
  const names = borrowedNames(instance);
  return {
    ...instance,
    devices: pick(instance.devices, (name) => !names.includes(name)),
    config: pick(instance.config, (key) => key !== BORROWED_KEY),
  };
}

/** Stands in for a borrowed NIC whose network has been deleted. */
export const UNPLUGGED: Config = { type: 'none' };

/** Many guests configure a NIC that was unplugged only when they boot. */
export function unfinishedBorrowing(instance: Setup): Observation['unfinished'] {
  const names = borrowedNames(instance);
  if (names.length === 0) return undefined;
  return {
    reason: `it still has its own copy of ${names.join(', ')} from a profile`,
    restart: names.some((name) => own(instance.devices, name)?.type === UNPLUGGED.type),
  };
}
