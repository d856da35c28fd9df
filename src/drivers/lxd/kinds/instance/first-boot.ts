/** The config keys that give cloud-init its data, at the first boot and at a reseed. */
import { randomUUID } from 'node:crypto';
import type { Rule } from '../../../../sdk/index.ts';
import type { CloudInit } from '../../../../toolkit/machine/fields.ts';
import { renderCloudInit } from '../../../../toolkit/machine/first-boot/documents.ts';
import { reseedCaveats, reseedRule as sharedRule } from '../../../../toolkit/machine/first-boot/reseed.ts';
import { equal } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { cloudInitId, META_DATA, metaDataWithId, TEMPLATE_KEY } from '../moves/marker.ts';
import { type Config, compact, MARK_KEY, pick } from '../shared/config.ts';
import type { Instance } from './read.ts';
import { FIRST_BOOT_KEYS, type InstanceSpec } from './schema.ts';

/** Says that vmctl has written first-boot keys which the manifest does not imply. It holds what makes the id unique. */
const RESEED_KEY = `${MARK_KEY}.reseed`;

const prefixFor = (client: LxdClient) => (client.has('cloud_init') ? 'cloud-init' : 'user');

function hasUserData({ user_data, hostname, user, ssh_keys }: CloudInit): boolean {
  return [user_data, hostname, user, ssh_keys].some(Boolean);
}

/** Sets only the cloud-init documents that the manifest has, so that a profile can supply the rest. */
export function firstBootConfig(client: LxdClient, { cloud_init, name }: InstanceSpec, reseed?: string): Config {
  if (!cloud_init) return {};
  const { user_data, vendor_data, network_config, meta_data } = renderCloudInit(cloud_init, name, reseed);
  const prefix = prefixFor(client);
  return compact({
    [`${prefix}.user-data`]: reseed || hasUserData(cloud_init) ? user_data : undefined,
    [`${prefix}.vendor-data`]: vendor_data,
    [`${prefix}.network-config`]: network_config,
    [META_DATA]: reseed || cloud_init.meta_data !== undefined ? meta_data : undefined,
  });
}

/** A reseed always sets user data, to keep the host keys, and meta data, for a new id. Those of a profile go into them. */
function reseedConfig(client: LxdClient, spec: InstanceSpec, inherited: Config, reseed: string): Config {
  const given = spec.cloud_init ?? {};
  const cloud_init = {
    ...given,
    user_data: hasUserData(given)
      ? given.user_data
      : (inherited['cloud-init.user-data'] ?? inherited['user.user-data']),
    meta_data: given.meta_data ?? inherited[META_DATA],
  };
  return { ...firstBootConfig(client, { ...spec, cloud_init }, reseed), [RESEED_KEY]: reseed };
}

export function reseededKeys({ config }: Instance): Config {
  return RESEED_KEY in config ? pick(config, (key) => FIRST_BOOT_KEYS.includes(key)) : {};
}

/** Keeps this id for good, whatever the server renews. */
export function withIdPinned(instance: Instance, id: string): Instance {
  const pinned = metaDataWithId(instance.expanded_config, id);
  if (!pinned) return instance;
  return { ...instance, config: { [RESEED_KEY]: id, ...instance.config, [META_DATA]: pinned } };
}

/** The instance with the first-boot data of `spec`. If it has that already, cloud-init must not run once more. */
export function reseeded(client: LxdClient, instance: Instance, inherited: Config, spec: InstanceSpec): Instance {
  const { config } = instance;
  const isOurs = (key: string) => FIRST_BOOT_KEYS.includes(key) && !Object.hasOwn(spec.config, key);
  const [present, rest] = [pick(config, isOurs), pick(config, (key) => !isOurs(key))];
  if (!spec.cloud_init) {
    if (Object.keys(present).length === 0) return instance;
    const kept = { ...rest, ...pick(present, (key) => key === META_DATA), [RESEED_KEY]: cloudInitId(instance) };
    return withIdPinned({ ...instance, config: kept }, cloudInitId(instance));
  }
  const last = config[RESEED_KEY];
  const asItIs = last ? reseedConfig(client, spec, inherited, last) : firstBootConfig(client, spec);
  if (equal(pick(asItIs, isOurs), present)) return instance;
  // Many images have templates that write the data to a NoCloud seed, but only for a create or a copy.
  const next = { [TEMPLATE_KEY]: 'copy', ...rest, ...reseedConfig(client, spec, inherited, randomUUID()) };
  return { ...instance, config: next };
}

export const reseedRule: Rule = {
  ...sharedRule,
  caveats: (_, spec) =>
    spec.cloud_init === undefined
      ? ['cloud-init does not run again, so what it has set up stays, and so do its SSH host keys']
      : [...reseedCaveats(spec), 'the templates of its image are applied again, as for a copy'],
};
