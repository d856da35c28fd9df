/**
 * A revert brings back keys and devices that the manifest has dropped since the snapshot. They would pass for somebody's
 * additions, and stay. So the revert notes their names, and the next update removes those that are not declared.
 */
import type { Observation } from '../../../../sdk/index.ts';
import { mapValues, own } from '../../../../util/json.ts';
import { isOwnKey, pick } from '../shared/config.ts';
import { isRoot, type Setup } from '../shared/devices.ts';

/** The values are empty, since they may be secrets. */
export type Revived = { config: Record<string, string>; devices: Record<string, Record<string, string>> };

/** The server's own keys, and those whose change resets the UEFI variables. */
const NEVER_REMOVED = /^(volatile\.|image\.|security\.(secureboot|csm)$)/;

const blank = (map: Record<string, string>) => mapValues(map, () => '');

/** What `snapshot` has and `current` lacks. `declared` has the devices of the manifest, and `earlier` is still noted. */
export function revivedBy(snapshot: Setup, current: Setup, declared: object, earlier?: Revived): Revived {
  const isNew = (key: string) => !(key in current.config || isOwnKey(key) || NEVER_REMOVED.test(key));
  const devices = Object.entries(snapshot.devices).flatMap(([name, device]) => {
    const present = own(current.devices, name);
    const keys = pick(device, (key) => !own(present, key));
    // Removing a root disk or a TPM would lose data, and a device that others added stays as a whole.
    const mayGo = present ? Object.hasOwn(declared, name) : !isRoot(device) && device.type !== 'tpm';
    return mayGo && Object.keys(keys).length > 0
      ? [[name, { ...own(earlier?.devices, name), ...blank(keys) }] as const]
      : [];
  });
  return {
    config: { ...earlier?.config, ...blank(pick(snapshot.config, isNew)) },
    devices: { ...earlier?.devices, ...Object.fromEntries(devices) },
  };
}

/** `needsRestart` says whether the instance takes a change to its setup only at a start. */
export function unfinishedRevert(
  instance: Setup,
  revived: Revived | null | undefined,
  needsRestart: (without: Setup) => boolean,
): Observation['unfinished'] {
  if (!revived) return undefined;
  const keys = Object.keys(revived.config).filter((key) => key in instance.config);
  const names = Object.keys(revived.devices).filter((name) => Object.hasOwn(instance.devices, name));
  if (keys.length + names.length === 0) return undefined;
  const what = [...keys, ...names.map((name) => `devices.${name}`)].join(', ');
  const config = pick(instance.config, (key) => !keys.includes(key));
  const devices = mapValues(instance.devices, (device, name) =>
    pick(device, (key) => own(own(revived.devices, name), key) === undefined),
  );
  return {
    reason: `a snapshot has brought back ${what}; what the manifest does not set of that is removed`,
    restart: needsRestart({ config, devices }),
    usable: true,
  };
}
