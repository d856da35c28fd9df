/** Which changes to NICs take a guest offline, and which get in each other's way. */
import { differingKeys, type RawDevices } from '../shared/devices.ts';

type Device = Readonly<Record<string, unknown>>;
type DeviceMap = Readonly<Record<string, Device | undefined>>;

/** The keys that LXD changes on a NIC that stays plugged in. */
const LIVE_KEY =
  /^(type|limits\..+|ipv[46]\.(address|routes(\.external)?)|security\.((mac|ipv[46])_filtering|acls(\..+)?))$/;

export function isNic(device: Device | undefined): device is Device & { type: 'nic' } {
  return device?.type === 'nic';
}

/** Whether LXD unplugs the NIC and plugs in a new one. Many guests configure a NIC only at boot. */
export function replugs(key: string): boolean {
  return !LIVE_KEY.test(key);
}

export function isReplugged(was: Device | undefined, will: Device | undefined): boolean {
  return isNic(was) && isNic(will) && differingKeys(was, will).some(replugs);
}

/** The names of the NICs that `devices` has and `other` lacks. */
export function nicsOnlyIn(devices: DeviceMap, other: DeviceMap): string[] {
  return Object.keys(devices).filter((name) => isNic(devices[name]) && !isNic(other[name]));
}

/** Whether one NIC goes and another comes, as when a NIC gets another key. */
export function exchangesNics(before: DeviceMap, after: DeviceMap): boolean {
  return nicsOnlyIn(before, after).length > 0 && nicsOnlyIn(after, before).length > 0;
}

export function networkOf(nic: RawDevices[string] | undefined): string | undefined {
  return nic?.network ?? nic?.parent;
}

/** What two NICs of one instance cannot both have. */
function heldBy(nic: RawDevices[string] | undefined): string[] {
  if (!isNic(nic)) return [];
  const keys = ['name', 'host_name', 'hwaddr', 'ipv4.address', 'ipv6.address'];
  const pairs = [['network', networkOf(nic)], ...keys.map((key) => [key, nic[key]])];
  return pairs.flatMap(([key, value]) => (value ? `${key} ${value}` : []));
}

/**
 * The NICs to unplug before `after` is written. LXD checks a new NIC against the old ones, even those that the same
 * request removes. And it ends the lease of a fixed address only when its NIC is removed.
 */
export function nicsInTheWay(before: RawDevices, after: RawDevices): string[] {
  const gained = Object.keys(after).flatMap((name) =>
    heldBy(after[name]).filter((value) => !heldBy(before[name]).includes(value)),
  );
  return Object.keys(before).filter((name) => {
    const [was, will] = [before[name], after[name]];
    if (!isNic(was)) return false;
    if (was['ipv4.address'] && isNic(will) && was['ipv4.address'] !== will['ipv4.address']) return true;
    return heldBy(was).some((value) => gained.includes(value) && !heldBy(will).includes(value));
  });
}
