/**
 * A device is removed while its network or volume is replaced. The keys that others set on it are kept in the config of
 * its instance or profile, until the update that adds it again.
 */

import type { Reference } from '../../../../sdk/index.ts';
import { mapValues, own } from '../../../../util/json.ts';
import { leavingAcls, withoutAcls } from './acl-use.ts';
import { type Config, MARK_KEY, pick } from './config.ts';
import { type Devices, overlayDevices, type Setup, withoutUsers } from './devices.ts';

/** Followed by the name of the device, a slash, and the key. */
const PREFIX = `${MARK_KEY}.detached.`;

/** Makes an instance or a profile let go of the networks, volumes and ACLs in `targets`. */
export function detached<S extends Setup>(
  setup: S,
  formerSpecs: readonly { devices: Devices; acls?: Reference[] }[],
  targets: readonly Reference[],
): S {
  const formerly = formerSpecs.map(({ devices }) => devices);
  const staying = withoutUsers(setup.devices, formerly, targets);
  const config = { ...setup.config };
  for (const [name, device] of Object.entries(pick(setup.devices, (name) => !Object.hasOwn(staying, name))))
    for (const [key, value] of Object.entries(device))
      if (!formerly.some((devices) => own(own(devices, name), key))) config[`${PREFIX}${name}/${key}`] = value;
  const acls = leavingAcls(formerSpecs, targets);
  return { ...setup, config, devices: mapValues(staying, (device) => withoutAcls(device, acls)) };
}

function keptKeys(config: Config, name: string): Config {
  const prefix = `${PREFIX}${name}/`;
  const kept = Object.entries(config).filter(([key]) => key.startsWith(prefix));
  return Object.fromEntries(kept.map(([key, value]) => [key.slice(prefix.length), value]));
}

/** Writes the declared devices. One that was detached gets back the keys that others had set on it. */
export function withDevices<S extends Setup>(setup: S, formerly: readonly Devices[], devices: Devices): S {
  const next = overlayDevices(setup.devices, formerly, devices);
  const keepsType = (name: string) => formerly.some((former) => own(former, name)?.type === next[name]?.type);
  return {
    ...setup,
    config: pick(setup.config, (key) => !key.startsWith(PREFIX)),
    devices: mapValues(next, (device, name) => ({ ...(keepsType(name) && keptKeys(setup.config, name)), ...device })),
  };
}
