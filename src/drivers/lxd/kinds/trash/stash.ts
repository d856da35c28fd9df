/**
 * A kept instance lets go of its profiles and devices. The stash is a key in its config with what it takes to put them
 * back. It has no device value that the manifest sets, since that may be a secret, and a restore is given the manifest.
 */
import * as z from 'zod';
import { UserError } from '../../../../util/errors.ts';
import { mapValues, own } from '../../../../util/json.ts';
import type { Instance } from '../instance/read.ts';
import type { InstanceSpec } from '../instance/schema.ts';
import { settled } from '../moves/marker.ts';
import { withBorrowed, withoutBorrowed } from '../nics/borrowed.ts';
import { INSTANCE_ID, withMacsUnpinned } from '../nics/unplugged.ts';
import { type Config, compact, pick } from '../shared/config.ts';
import { isRoot } from '../shared/devices.ts';
import { LABEL_KEY, STASH_KEY } from './label.ts';

const stashSchema = z.object({
  profiles: z.array(z.string()),
  /** The devices that others added, and of the declared ones the type and the keys that others set. */
  devices: z.record(z.string(), z.record(z.string(), z.string())),
  declared: z.array(z.string()),
  /** What the keys were that keeping changes. Null is unset. */
  config: z.record(z.string(), z.string().nullable()),
  /** The id of its declared image, for `state recover`. */
  image: z.string().optional(),
});
export type Stash = z.output<typeof stashSchema>;

/** A rename renews cloud-init's id, and has the templates of the image applied again at the next start. */
const CHANGED_BY_RENAME = [INSTANCE_ID, 'volatile.apply_template'];

/**
 * The keys of profiles that the instance takes over while it is kept. Without them, the server would reset its UEFI
 * variables or give its id range away, or the limits and restrictions of its project would refuse it.
 */
const INHERITED_KEY = /^(security\.(secureboot|csm|privileged|idmap\..+)|raw\.idmap|limits\.(cpu|memory|processes))$/;

/** The server deletes the state of a TPM along with its device. */
const holdsData = (device: Config | undefined) => isRoot(device) || device?.type === 'tpm';

function parseStash({ config }: Instance): Stash | undefined {
  try {
    return stashSchema.parse(JSON.parse(config[STASH_KEY] ?? ''));
  } catch {
    return undefined;
  }
}

/** Throws if somebody has damaged it, since the MACs and the devices of others would be lost without a word. */
export function stashOf(instance: Instance): Stash {
  const stash = parseStash(instance);
  if (stash) return stash;
  throw new UserError(
    `the key ${STASH_KEY} of ${instance.name} has been edited, and cannot be read`,
    'Put it back. Or unset it, and the instance comes back with new MACs and only what the manifest declares.',
  );
}

export const stashedImage = (instance: Instance) => parseStash(instance)?.image;

function newStash(instance: Instance, specs: readonly InstanceSpec[]): Stash {
  const { profiles, config, devices, expanded_config, expanded_devices } = instance;
  const leaving = pick(devices, (name) => !holdsData(devices[name]));
  const versionsOf = (name: string) => specs.map((spec) => own(spec.devices, name)).filter((one) => !!one);
  const isOfDevice = (key: string) => Object.keys(expanded_devices).some((name) => key.startsWith(`volatile.${name}.`));
  const keys = [
    ...['boot.autostart', ...CHANGED_BY_RENAME],
    ...Object.keys(config).filter(isOfDevice),
    ...Object.keys(expanded_config).filter((key) => INHERITED_KEY.test(key) && !(key in config)),
  ];
  return {
    profiles,
    devices: mapValues(leaving, (device, name) =>
      pick(device, (key) => key === 'type' || !versionsOf(name).some((version) => Object.hasOwn(version, key))),
    ),
    declared: Object.keys(leaving).filter((name) => versionsOf(name).length > 0),
    config: Object.fromEntries(keys.map((key) => [key, config[key] ?? null])),
    image: specs[0]?.image?.address ? specs[0].image.$to : undefined,
  };
}

/** The instance as it is kept. If it already has a stash, as in the middle of a restore, that one stays. */
export function stashed(current: Instance, specs: readonly InstanceSpec[], label: string): Instance {
  const { expanded_config, expanded_devices } = current;
  // An interrupted update may have left NICs unplugged or borrowed, and a move has turned its autostart off.
  const plain = withoutBorrowed(withMacsUnpinned(settled(current)));
  const config = {
    ...pick(expanded_config, (key) => INHERITED_KEY.test(key)),
    ...plain.config,
    'boot.autostart': 'false',
    [LABEL_KEY]: label,
    [STASH_KEY]: current.config[STASH_KEY] ?? JSON.stringify(newStash(plain, specs)),
  };
  const devices = pick(plain.devices, (name) => holdsData(plain.devices[name]));
  const staying = pick(expanded_devices, (name) => holdsData(expanded_devices[name]));
  return withBorrowed({ ...plain, profiles: [], config, devices }, staying);
}

function withKeys(config: Config, keys: Stash['config']): Config {
  return compact({ ...config, ...mapValues(keys, (value) => value ?? undefined) });
}

/** Takes back what the rename has changed, so that the guest does not run its first boot again if somebody starts it. */
export function withIdentity(instance: Instance): Instance {
  const keys = pick(parseStash(instance)?.config ?? {}, (key) => CHANGED_BY_RENAME.includes(key));
  return { ...instance, config: withKeys(instance.config, keys) };
}

/**
 * The instance as it was before it was kept, but for the device values that the manifest sets. Of the declared devices,
 * it has only those in `wanted`. An instance without a stash is returned as it is.
 */
export function unstashed<I extends Instance>(instance: I, wanted: object, stash = parseStash(instance)): I {
  if (!stash) return instance;
  const { config, devices: present } = withoutBorrowed(instance);
  // A restore pins each NIC to its old MAC for a moment.
  const devices = pick(present, (name) => present[name]?.hwaddr !== (stash.config[`volatile.${name}.hwaddr`] ?? ''));
  const isDropped = (name: string) => stash.declared.includes(name) && !Object.hasOwn(wanted, name);
  return {
    ...instance,
    profiles: stash.profiles,
    config: withKeys(config, { ...stash.config, [LABEL_KEY]: null, [STASH_KEY]: null }),
    devices: pick({ ...devices, ...stash.devices }, (name) => !isDropped(name)),
  };
}
