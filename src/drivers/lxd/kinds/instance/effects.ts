/**
 * Which changes need a restart. On a running container, LXD stores such a change and does not say that it has no effect
 * yet.
 */
import type { Effect, FieldChange, Observation } from '../../../../sdk/index.ts';
import { equal, isRecord, own, type Path } from '../../../../util/json.ts';
import type { Config } from '../shared/config.ts';
import { type Devices, isRoot, type RawDevices } from '../shared/devices.ts';
import { plannedName } from '../shared/scope.ts';

const READ_AT_CONTAINER_START =
  /^(security\.(privileged|idmap\..+|syscalls\..+)|limits\.kernel\..+|raw\.(lxc|idmap|seccomp)|linux\.sysctl\..+|nvidia\..+)$/;
/**
 * The keys that every supported server changes on a running VM. Incus also accepts security.protection.*, and newer
 * servers accept more CPUs and memory.
 */
const LIVE_IN_VM =
  /^((boot|cloud-init|environment|image|snapshots|user|volatile)\..+|cluster\.evacuate|security\.(devlxd|guestapi|agent\.metrics))$/;
const HOTPLUGGED_IN_VM = ['nic', 'disk', 'proxy', 'usb', 'none'];

export function keyNeedsRestart(type: unknown, key: string): boolean {
  return type === 'virtual-machine' ? !LIVE_IN_VM.test(key) : READ_AT_CONTAINER_START.test(key);
}

export function deviceNeedsRestart(type: unknown, device: Readonly<Record<string, unknown>>, key: string): boolean {
  if (type !== 'virtual-machine') return false;
  return isRoot(device) ? key.startsWith('size') : !HOTPLUGGED_IN_VM.includes(String(device.type));
}

export function keyEffect(key?: string) {
  return ({ path }: FieldChange, seen: Observation | undefined): Effect => {
    const name = key ?? path[1];
    return name === undefined || keyNeedsRestart(seen?.values.type, String(name)) ? 'restart' : 'live';
  };
}

export function deviceEffect({ path: [, name, key], after }: FieldChange, seen: Observation | undefined): Effect {
  const type = seen?.values.type;
  if (key === undefined) return type === 'virtual-machine' ? 'restart' : 'live';
  const present = own(seen?.values.devices as Devices | undefined, String(name));
  // A device that is being added shows as one change for each of its keys.
  const device = present ?? (name === 'root' ? { type: 'disk', path: '/' } : { type: key === 'type' ? after : 'none' });
  const pool = key === 'pool' && isRecord(after) ? plannedName(after as { $to: string }) : undefined;
  if (seen && isRoot(device) && pool !== undefined && pool !== seen.attributes.pool) {
    return { refuse: 'a root disk cannot change its pool', remedy: 'Use "lxc move --storage" first, or --replace.' };
  }
  // LXD would swap the NIC live, but many guests configure a NIC only at boot.
  if (present?.type === 'nic' && replugs(String(key), after)) return 'restart';
  return deviceNeedsRestart(type, device, String(key)) ? 'restart' : 'live';
}

/**
 * Whether LXD replaces the NIC. Dropping network, parent or nictype does not count: either the NIC gains another of
 * these keys, which does count, or it is being removed.
 */
export function replugs(key: string, after: unknown): boolean {
  return /^(hwaddr|vlan)$/.test(key) || (after !== undefined && /^(network|parent|nictype)$/.test(key));
}

const ADDRESSING_KEY = /^(network|parent|nictype|hwaddr|vlan|ipv[46]\.address)$/;

/** Only NIC keys make the addresses unknown. If a new disk did, everything that uses them would be replaced. */
export function deviceAffects([, , key]: Path): string[] {
  return key === undefined || ADDRESSING_KEY.test(String(key)) ? ['ip', 'ips', 'ipv6', 'macs'] : [];
}

export interface Setup {
  readonly config: Config;
  readonly devices: RawDevices;
}

function differing<T>(a: Readonly<Record<string, T>>, b: Readonly<Record<string, T>>): string[] {
  return Object.keys({ ...a, ...b }).filter((key) => !equal(own(a, key), own(b, key)));
}

function isReplugged(was: Config, will: Config): boolean {
  return was.type === 'nic' && will.type === 'nic' && differing(was, will).some((key) => replugs(key, will[key]));
}

export function setupNeedsRestart(type: unknown, before: Setup, after: Setup): boolean {
  return (
    differing(before.config, after.config).some((key) => keyNeedsRestart(type, key)) ||
    differing(before.devices, after.devices).some((name) => {
      const [was = {}, will = {}] = [own(before.devices, name), own(after.devices, name)];
      const needsRestart = (key: string) => deviceNeedsRestart(type, { ...was, ...will }, key);
      return isReplugged(was, will) || differing(was, will).some(needsRestart);
    })
  );
}
