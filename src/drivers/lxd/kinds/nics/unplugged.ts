/**
 * A NIC is unplugged for the length of an update by a device of type none. What it had is kept in the instance's config,
 * so that its MAC and the keys that others set on it survive a crash.
 */
import * as z from 'zod';
import type { Observation } from '../../../../sdk/index.ts';
import { mapValues, own } from '../../../../util/json.ts';
import { type Config, compact, MARK_KEY, pick } from '../shared/config.ts';
import { differingKeys, type RawDevices, type Setup } from '../shared/devices.ts';
import { UNPLUGGED } from './borrowed.ts';
import { isNic, networkOf, nicsOnlyIn } from './changes.ts';

const KEY = `${MARK_KEY}.unplugged`;

/** LXD renews this id when a NIC comes or goes. cloud-init would then run again, and replace the SSH host keys. */
export const INSTANCE_ID = 'volatile.cloud-init.instance-id';
const KEPT_ID = `${KEY}.instance-id`;
const CLOUD_INIT_KEY = /^(cloud-init\.|user\.(user-data|vendor-data|network-config)$)/;

const keptSchema = z.record(
  z.string(),
  z.object({
    /** Null for a NIC of a profile. Absent once it is plugged in again. */
    device: z.record(z.string(), z.string()).nullish(),
    mac: z.string().optional(),
    /** The NIC that takes its place on the network under another key. */
    successor: z.string().optional(),
  }),
);

type Kept = z.output<typeof keptSchema>;
type Expanded = Setup & { readonly expanded_devices: RawDevices };

const macKey = (name: string) => `volatile.${name}.hwaddr`;

function keptIn({ config }: Setup): Kept {
  try {
    return keptSchema.parse(JSON.parse(config[KEY] ?? '{}'));
  } catch {
    // Somebody has edited the key. The update then writes the NICs as the manifest has them.
    return {};
  }
}

function keeping<I extends Setup>(instance: I, kept: Kept, devices: RawDevices): I {
  return { ...instance, devices, config: { ...instance.config, [KEY]: JSON.stringify(kept) } };
}

/** `after` has the devices that the instance is to get. `strip` takes from a NIC what it must not get back. */
export function withUnplugged<I extends Expanded>(
  instance: I,
  names: readonly string[],
  { after = {}, strip = (nic) => nic }: { after?: RawDevices; strip?(nic: Config, name: string): Config },
): I {
  const { devices, expanded_devices: before, config } = instance;
  const real = pluggedIn(instance).devices;
  const kept = keptIn(instance);
  const newcomers = nicsOnlyIn(after, before);
  const plugged = names.filter((name) => isNic(before[name]));
  if (plugged.length === 0) return instance;
  for (const name of plugged) {
    const device = own(real, name);
    kept[name] = {
      device: device ? strip(device, name) : null,
      mac: kept[name]?.mac ?? config[macKey(name)],
      successor: newcomers.find((other) => networkOf(after[other]) === networkOf(before[name])),
    };
  }
  const withId = hasUnplugged(instance) ? config : compact({ ...config, [KEPT_ID]: config[INSTANCE_ID] });
  const masks = Object.fromEntries(plugged.map((name) => [name, UNPLUGGED]));
  return keeping({ ...instance, config: withId }, kept, { ...devices, ...masks });
}

/** Lets the new cloud-init id stand if LXD would also have renewed it for the change from `before` to `after`. */
export function withIdIfUnchanged<I extends Setup>(instance: I, before: Setup, after: Setup): I {
  const renews =
    nicsOnlyIn(before.devices, after.devices).length + nicsOnlyIn(after.devices, before.devices).length > 0 ||
    differingKeys(before.config, after.config).some((key) => CLOUD_INIT_KEY.test(key));
  return renews ? { ...instance, config: pick(instance.config, (key) => key !== KEPT_ID) } : instance;
}

/** The instance with its real NICs in place of those that are unplugged or pinned. */
export function pluggedIn<I extends Setup>(instance: I): I {
  if (!hasUnplugged(instance)) return instance;
  const kept = keptIn(instance);
  const devices = Object.entries(instance.devices).flatMap(([name, mask]) => {
    const device = own(kept, name)?.device;
    return device === null ? [] : [[name, device ?? mask] as const];
  });
  return keeping(
    instance,
    mapValues(kept, ({ device: _, ...rest }) => rest),
    Object.fromEntries(devices),
  );
}

/**
 * LXD gives a NIC that it plugs in a new MAC, whatever `volatile` says, and reserves its name and address for that MAC.
 * So each NIC first comes back with its old one as `hwaddr`. `expanded` has the devices that the instance is to get.
 */
export function withMacsPinned<I extends Setup>(instance: I, expanded: RawDevices): I {
  const kept: Kept = {};
  const devices = { ...instance.devices };
  for (const [name, { mac, successor = name }] of Object.entries(keptIn(instance))) {
    const heir = isNic(expanded[name]) ? name : successor;
    const nic = expanded[heir];
    if (!mac || !isNic(nic) || nic.hwaddr) continue;
    kept[heir] = { device: own(instance.devices, heir) ?? null, mac };
    devices[heir] = { ...nic, hwaddr: mac };
  }
  return keeping(instance, kept, devices);
}

/** Follows `withMacsPinned`. LXD keeps the MAC in `volatile` when one NIC takes the place of another. */
export function withMacsUnpinned<I extends Setup>(instance: I): I {
  const { [KEY]: _, [KEPT_ID]: id, ...config } = instance.config;
  if (id) config[INSTANCE_ID] = id;
  for (const [name, { mac }] of Object.entries(keptIn(instance))) if (mac) config[macKey(name)] = mac;
  return { ...pluggedIn(instance), config };
}

export function hasUnplugged({ config }: Pick<Setup, 'config'>): boolean {
  return KEY in config;
}

export function unfinishedUnplugging(instance: Setup): Observation['unfinished'] {
  return hasUnplugged(instance) ? { reason: 'an update has unplugged one of its NICs', restart: true } : undefined;
}
