/**
 * Which changes need a restart. On a running container, LXD stores such a change and does not say that it has no effect
 * yet.
 */
import type { Effect, FieldChange, Observation, Refusal } from '../../../../sdk/index.ts';
import { isRecord, type JsonObject, own, type Path } from '../../../../util/json.ts';
import { exchangesNics, isNic, isReplugged, replugs } from '../nics/changes.ts';
import { pick } from '../shared/config.ts';
import { differingKeys, isRoot, plannedDevices, type Setup } from '../shared/devices.ts';
import { refusalIfMoved } from '../shared/moved.ts';
import type { SeenInstance } from './read.ts';

const READ_AT_CONTAINER_START =
  /^(security\.(privileged|idmap\..+|syscalls\..+)|limits\.kernel\..+|raw\.(lxc|idmap|seccomp)|linux\.sysctl\..+|nvidia\..+)$/;
/**
 * The keys that every supported server changes on a running VM. Incus also accepts security.protection.*, and newer
 * servers accept more CPUs and memory.
 */
const LIVE_IN_VM =
  /^((boot|cloud-init|environment|image|snapshots|user|volatile)\..+|cluster\.evacuate|security\.(devlxd|guestapi|agent\.metrics))$/;
const HOTPLUGGED_IN_VM = ['nic', 'disk', 'proxy', 'usb', 'none'];
/** A disk on these buses is a PCI device of its own. Incus 6.0.4 fails to find a port for one in a running VM. */
const PCI_BUSES = ['virtio-blk', 'nvme'];

export function keyNeedsRestart(type: unknown, key: string): boolean {
  return type === 'virtual-machine' ? !LIVE_IN_VM.test(key) : READ_AT_CONTAINER_START.test(key);
}

export function deviceNeedsRestart(type: unknown, device: Readonly<Record<string, unknown>>, key: string): boolean {
  if (type !== 'virtual-machine') return false;
  if (PCI_BUSES.includes(String(device['io.bus'])) && !key.startsWith('limits.')) return true;
  return isRoot(device) ? key.startsWith('size') : !HOTPLUGGED_IN_VM.includes(String(device.type));
}

/** The server gives a VM new firmware variables when one of these changes. */
const RESETS_NVRAM = /^security\.(secureboot|csm)$/;

export function keyEffect(key?: string) {
  return ({ path }: FieldChange, seen: Observation | undefined): Effect => {
    const name = key ?? path[1];
    if (seen?.values.type === 'virtual-machine' && RESETS_NVRAM.test(String(name))) return 'data-loss';
    return name === undefined || keyNeedsRestart(seen?.values.type, String(name)) ? 'restart' : 'live';
  };
}

/** A new name in the manifest asks for a new instance. One that somebody has renamed is only renamed again. */
export function nameEffect({ before }: FieldChange, seen: Observation | undefined, applied: JsonObject): Effect {
  return refusalIfMoved(seen) ?? (before === applied.name ? 'replace' : 'restart');
}

export function renameCaveats(): string[] {
  return [
    'cloud-init does not run again for that, so its SSH host keys stay, and the guest may keep its old host name',
  ];
}

export const ANOTHER_IMAGE: Refusal = {
  refuse: 'cannot change on the root disk that keep_data keeps',
  remedy: 'List it in lifecycle.ignore_changes, or use --replace, which loses the data.',
};

/** Without a `target` it stays where it is. */
export function memberEffect({ after }: FieldChange, seen: Observation | undefined): Effect {
  return after === undefined || after === seen?.attributes.location ? 'none' : 'restart';
}

/** The server deletes the state of a TPM along with its device. */
export function dropsTpm({ path: [, , key], before }: FieldChange): boolean {
  return key === 'type' && before === 'tpm';
}

/** A guest asks for its address when it boots, and keeps it. */
function changesAddress(was: unknown, will: unknown, seen: SeenInstance | undefined): boolean {
  const ips = seen?.attributes.ips;
  return was !== will && !(was === undefined && Array.isArray(ips) && ips.includes(will as string));
}

function rootStays(pool: unknown): Refusal {
  return {
    refuse: `cannot change, since its root disk is in the pool "${String(pool)}"`,
    remedy: 'Set lifecycle.keep_data to move the disk, give it a root device in that pool, or use --replace.',
    unlessKeepingData: true,
  };
}

export function deviceEffect(
  change: FieldChange,
  observation: Observation | undefined,
  applied: JsonObject,
  wanted: unknown,
): Effect {
  const seen = observation as SeenInstance | undefined;
  const [name, key] = change.path.slice(1).map(String);
  const type = seen?.values.type;
  if (name === undefined || key === undefined) return type === 'virtual-machine' ? 'restart' : 'live';
  if (dropsTpm(change)) return 'data-loss';

  const [present, declared] = [plannedDevices(seen?.values.devices), plannedDevices(wanted)];
  const ofOthers = pick(present, (other) => !(isRecord(applied.devices) && Object.hasOwn(applied.devices, other)));
  const before = { ...seen?.inherited, ...present };
  const after = { ...seen?.inherited, ...ofOthers, ...declared };
  const [was, will] = [own(before, name), own(after, name)];

  if (seen && key === 'pool' && isRoot(will) && typeof will?.pool === 'string' && will.pool !== seen.attributes.pool)
    return rootStays(seen.attributes.pool);
  if (isNic(was) && isNic(will)) {
    // Where it begins or ceases to override the NIC of a profile, the plan lists its keys, but not what differs.
    const staysOwn = own(present, name) && own(declared, name);
    if (staysOwn ? replugs(key) : isReplugged(was, will)) return 'restart';
    const isAboutAddress = !staysOwn || key === 'ipv4.address';
    if (isAboutAddress && changesAddress(was['ipv4.address'], will['ipv4.address'], seen)) return 'restart';
  } else if ((isNic(was) || isNic(will)) && exchangesNics(before, after)) return 'restart';
  return deviceNeedsRestart(type, { ...was, ...will }, key) ? 'restart' : 'live';
}

export const ADDRESSES = ['ip', 'ips', 'ipv6'];
const ADDRESSING_KEY = /^(network|parent|nictype|hwaddr|vlan|ipv[46]\.address)$/;

/** Only NIC keys make the addresses unknown. If a new disk did, everything that uses them would be replaced. */
export function deviceAffects([, , key]: Path, effect: Effect): string[] {
  // Only for a root disk that moves is this key not live.
  if (key === 'pool' && effect !== 'live') return ['pool', 'created_at'];
  return key === undefined || ADDRESSING_KEY.test(String(key)) ? [...ADDRESSES, 'macs'] : [];
}

export function setupNeedsRestart(type: unknown, before: Setup, after: Setup): boolean {
  return (
    differingKeys(before.config, after.config).some((key) => keyNeedsRestart(type, key)) ||
    exchangesNics(before.devices, after.devices) ||
    differingKeys(before.devices, after.devices).some((name) => {
      const [was = {}, will = {}] = [own(before.devices, name), own(after.devices, name)];
      const needsRestart = (key: string) => deviceNeedsRestart(type, { ...was, ...will }, key);
      return isReplugged(was, will) || differingKeys(was, will).some(needsRestart);
    })
  );
}
