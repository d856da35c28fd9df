import * as z from 'zod';
import {
  type ExpandTools,
  isReference,
  known,
  type Maybe,
  nameOf,
  type Reference,
  reference,
  referenceTo,
} from '../../../../sdk/index.ts';
import { equal, isRecord, mapValues, own } from '../../../../util/json.ts';
import { type Config, configReply, normalise, overlay, pick } from './config.ts';
import { type Host, idOf, nameIn, plannedName } from './scope.ts';

const deviceSchema = z
  .object({
    type: z.string().describe('Such as nic, disk, proxy, gpu, or none to hide a device of a profile.'),
    network: reference('lxd.network').optional().describe('For a nic: the managed network to join.'),
    parent: reference('lxd.network').optional().describe('For a nic with a nictype: an interface of the host.'),
    pool: reference('lxd.pool').optional().describe('For a disk: its pool. A declared volume brings its own.'),
    source: reference('lxd.volume', 'pool').optional().describe('For a disk: a volume, or a path on the host.'),
  })
  .catchall(z.string());

export const devicesField = z
  .record(z.string(), deviceSchema)
  .default({})
  .describe('Devices by name, with keys as LXD names them. Those that the manifest never set are left alone.');

export type Devices = Record<string, Record<string, string | Reference>>;
/** Devices as the API has them, with names in place of references. */
export type RawDevices = Record<string, Config>;

export interface Setup {
  readonly config: Config;
  readonly devices: RawDevices;
}

export function differingKeys<T>(a: Readonly<Record<string, T>>, b: Readonly<Record<string, T>>): string[] {
  return Object.keys({ ...a, ...b }).filter((key) => !equal(own(a, key), own(b, key)));
}

export const devicesReply = z
  .record(z.string(), configReply)
  .nullish()
  .transform((devices): RawDevices => devices ?? {});

export function expandDevices(devices: Maybe<Devices>, { refuse, target }: ExpandTools): Maybe<Devices> {
  const map = known(devices);
  if (!map) return devices;
  return mapValues(map, (planned, name) => {
    const given = known(planned as Maybe<Devices[string]>);
    if (!given) return planned as Maybe<Devices[string]>;
    const device = normalise(given, ['devices', name], refuse);
    const pool = device.pool ?? (target(device.source)?.spec.pool as Reference | undefined);
    if (device.type !== 'nic' || !device.network) return pool ? { ...device, pool } : device;
    // The network implies these keys, and LXD refuses a NIC that has them as well.
    const repeats = (key: string) =>
      key === 'nictype' ||
      (key === 'parent' && plannedName(device.parent as Reference) === plannedName(device.network as Reference));
    return pick(device, (key) => !repeats(key));
  });
}

function rawValue(value: string | Reference, key: string, { pool }: Devices[string]): string {
  if (!isReference(value)) return value;
  if (key !== 'source') return nameIn(value);
  // A volume that is not declared may be given by its id, which has its pool before its name.
  const source = nameOf(value);
  return isReference(pool) && source.split('/').at(-2) === nameIn(pool) ? nameIn(value) : source;
}

export function rawDevices(devices: Devices): RawDevices {
  return mapValues(devices, (device) => mapValues(device, (value, key) => rawValue(value, key, device)));
}

/** Like `rawDevices`, at plan. A device that is unknown is undefined, and a value that is unknown stays so. */
export function plannedDevices(devices: unknown): Record<string, Record<string, unknown> | undefined> {
  return mapValues(isRecord(devices) ? devices : {}, (device) => {
    if (!isRecord(device)) return undefined;
    const isNamed = (value: unknown) => isReference(value) && typeof nameOf(value) === 'string';
    const pool: Devices[string] = isNamed(device.pool) ? { pool: device.pool as Reference } : {};
    return mapValues(device, (value, key) => (isNamed(value) ? rawValue(value as Reference, key, pool) : value));
  });
}

export function readDevices(host: Host, project: string | undefined, devices: RawDevices): Devices {
  return mapValues(devices, (device) =>
    mapValues(device, (value, key) => {
      if (key === 'network') return referenceTo(idOf(host, project, value), value);
      if (key === 'source' && device.pool) return referenceTo(idOf(host, project, device.pool, value), value);
      return key === 'parent' || key === 'pool' || key === 'source' ? referenceTo(value) : value;
    }),
  );
}

/** Removes the devices that the manifest has dropped. A device that stays keeps the keys that others set on it. */
export function overlayDevices(current: RawDevices, formerly: readonly Devices[], devices: Devices): RawDevices {
  const former = formerly.map(rawDevices);
  const ours = mapValues(rawDevices(devices), (device, name) => {
    const present = own(current, name);
    if (!present || present.type !== device.type) return device;
    return overlay(
      present,
      former.map((map) => own(map, name) ?? {}),
      device,
    );
  });
  return { ...pick(current, (name) => !former.some((map) => Object.hasOwn(map, name))), ...ours };
}

function isAmong(target: Reference, targets: readonly Reference[]): boolean {
  return targets.some(({ incarnation }) => incarnation === target.incarnation);
}

/** The names of the `targets` that are among `references`. */
export function leavingNames(references: readonly Reference[], targets: readonly Reference[]): string[] {
  return references.filter((reference) => isAmong(reference, targets)).map(nameIn);
}

/** Drops the devices that use any of `targets` now. After an interrupted update, any of `formerly` may have set them. */
export function withoutUsers(
  current: RawDevices,
  formerly: readonly Devices[],
  targets: readonly Reference[],
): RawDevices {
  const usesTarget = (name: string, device: Devices[string] = {}) =>
    Object.entries(device).some(
      ([key, value]) =>
        isReference(value) && isAmong(value, targets) && current[name]?.[key] === rawValue(value, key, device),
    );
  return pick(current, (name) => !formerly.some((devices) => usesTarget(name, own(devices, name))));
}

export function isRoot(device: Readonly<Record<string, unknown>> | undefined): boolean {
  return device?.type === 'disk' && device.path === '/';
}

export function rootPool(devices: RawDevices): string | undefined {
  return Object.values(devices).find(isRoot)?.pool;
}

/** The custom volumes that these devices attach. A source may go on with a path inside its volume. */
export function volumesIn(devices: RawDevices): { device: string; pool: string; name: string }[] {
  return Object.entries(devices).flatMap(([device, { type, pool, source, 'source.type': kind = 'custom' }]) =>
    type === 'disk' && pool && source && kind === 'custom'
      ? { device, pool, name: source.replace(/^custom\//, '').replace(/\/.*/, '') }
      : [],
  );
}
