import * as z from 'zod';
import type { GuestInterface, Observation, PowerState, SeenAddress } from '../../../../sdk/index.ts';
import { isReference, referenceTo } from '../../../../sdk/index.ts';
import { addressesOn } from '../../../../toolkit/machine/addresses.ts';
import { ipAttributes } from '../../../../toolkit/machine/last-addresses.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { trashName } from '../../../../toolkit/trash.ts';
import { listOf } from '../../../../transport/reply.ts';
import { UserError } from '../../../../util/errors.ts';
import { own } from '../../../../util/json.ts';
import { outlastChanges, outlastInstanceMoves, outlastStarts } from '../../api/operations.ts';
import { below, type Route } from '../../api/route.ts';
import { isMoving, parkingName, settled, unfinishedMoving } from '../moves/marker.ts';
import { unfinishedBorrowing } from '../nics/borrowed.ts';
import { isNic } from '../nics/changes.ts';
import { pluggedIn, unfinishedUnplugging } from '../nics/unplugged.ts';
import { bytesIn, configReply, isOwnKey, pick } from '../shared/config.ts';
import {
  type Devices,
  devicesReply,
  isRoot,
  type RawDevices,
  rawDevices,
  readDevices,
  rootPool,
} from '../shared/devices.ts';
import { creationOf, type Entity, entitySchema, markOf, memberOf, observedDescription } from '../shared/entity.ts';
import { type MaybeMoved, unfinishedMove } from '../shared/moved.ts';
import { type Host, idOf, isTrue, projectOf, projectsWith } from '../shared/scope.ts';
import { hasStash } from '../trash/label.ts';
import type { TrackedInstance } from './contexts.ts';
import { layered, profilesIn } from './profiles.ts';
import { type InstanceSpec, keysWithFields } from './schema.ts';

export const stateSchema = z.object({
  status: z.string(),
  /** -1 in a VM whose agent does not answer. */
  processes: z.number().default(-1),
  disk: z.record(z.string(), z.object({ usage: z.number().optional() })).nullish(),
  network: z
    .record(
      z.string(),
      z.object({
        hwaddr: z.string().default(''),
        addresses: listOf(z.object({ address: z.string() })),
        counters: z.object({ packets_sent: z.number() }).optional(),
      }),
    )
    .nullish(),
});

type State = z.output<typeof stateSchema>;

export const instanceSchema = entitySchema.extend({
  name: z.string(),
  status: z.string(),
  type: z.enum(['container', 'virtual-machine']),
  architecture: z.string().default(''),
  ephemeral: z.boolean().default(false),
  /** A stopped instance has its memory saved on disk. */
  stateful: z.boolean().optional(),
  profiles: listOf(z.string()),
  devices: devicesReply,
  expanded_config: configReply,
  expanded_devices: devicesReply,
});

export type Instance = z.output<typeof instanceSchema>;

export const fullSchema = instanceSchema.extend({
  state: stateSchema.nullish(),
  snapshots: listOf(entitySchema),
  backups: listOf(entitySchema),
});

export type FullInstance = Instance & { state?: State | null; snapshots?: Entity[]; backups?: Entity[] };

/** Any other status, such as Starting or Freezing, is `busy`. */
const STATES: Readonly<Record<string, PowerState>> = {
  Running: 'running',
  Ready: 'running',
  Stopped: 'stopped',
  Frozen: 'paused',
  Error: 'crashed',
};

export function powerStateOf({ status, stateful }: Instance): PowerState {
  return status === 'Stopped' && stateful ? 'saved' : (own(STATES, status) ?? 'busy');
}

export function isRunning({ status }: Instance): boolean {
  return status === 'Running' || status === 'Ready';
}

/** Whether it is frozen, or was stopped with its memory. */
export function isSuspended({ status, stateful }: Instance): boolean {
  return status === 'Frozen' || (status === 'Stopped' && stateful === true);
}

export function routeTo(project: string, name: string): Route {
  return { path: ['instances', name], project };
}

/**
 * Lists a project's instances with their state and snapshots. One that a killed run left in the middle of a start or a
 * restart shows as stopped, and a plan would then skip its restart. One in the middle of a move shows twice. So such
 * operations are waited for, but no move of an instance that this state does not have.
 */
export function instancesIn(host: Host, project: string) {
  const list = () => host.client.list({ path: ['instances'], project }, fullSchema, 2);
  return host.once(`instances in ${project}`, async () => {
    let all = await list();
    const moving = all.filter(isMoving).flatMap((instance) => {
      const object = recordOf(host, uuidOf(instance), 'lxd.instance') as TrackedInstance | undefined;
      return object ? [routeTo(project, instance.name), ...waypointsOf(host, object)] : [];
    });
    if (moving.length > 0) all = await outlastInstanceMoves(host, moving).then(list);
    const off = all.filter((instance) => !isRunning(instance) && markOf(instance));
    const routes = off.map(({ name }) => routeTo(project, name));
    return routes.length > 0 && (await outlastStarts(host, project, routes)) ? list() : all;
  });
}

export function uuidOf({ config, name }: Instance): string {
  return config['volatile.uuid'] ?? name;
}

export interface LocatedInstance {
  readonly route: Route;
  /** It has its state, snapshots and backups only if it comes from a list. */
  readonly instance: FullInstance;
  /** It has neither the recorded name nor the recorded date of creation. */
  readonly mayBeCopy?: true;
}

/** The names that vmctl may have given it. */
export function namesOf({ spec, mark, kept }: TrackedInstance): string[] {
  return kept ? [trashName(spec.name, mark), spec.name] : [spec.name];
}

/** Where an unfinished update may have moved it. The server keeps it under a name of its own during a move. */
function waypointsOf(host: Host, object: TrackedInstance): Route[] {
  const { id, formerSpecs, mark } = object;
  if (formerSpecs.length < 2) return [];
  const names = new Set([
    ...namesOf(object),
    ...formerSpecs.map(({ name }) => name),
    parkingName(mark),
    `lxd-move-of-${id}`,
  ]);
  const projects = new Set(formerSpecs.map((spec) => projectOf(host, spec)));
  return [...projects].flatMap((project) => [...names].map((name) => routeTo(project, name)));
}

/**
 * Two of the UUID, the name and the date of creation identify an instance. A rename changes only the name, a move to
 * another pool only the date, and a restore at most the UUID. A copy has another name and date, but may keep the UUID.
 */
export async function findInstance(host: Host, object: TrackedInstance): Promise<LocatedInstance | undefined> {
  const { id, spec, mark, attributes } = object;
  const project = projectOf(host, spec);
  const route = routeTo(project, spec.name);
  const hasToken = (instance: Instance) => markOf(instance)?.token === mark.token;
  if (id === undefined) {
    // A create operation is listed before its instance is, and removes the instance if it fails.
    await outlastChanges(host, route);
    const instance = await host.client.find(route, instanceSchema);
    return instance && hasToken(instance) ? { route, instance } : undefined;
  }
  // Both halves of a move to another server have the UUID.
  const hasId = (instance: Instance) => uuidOf(instance) === id && (!object.spare || hasToken(instance));
  const hasDate = (instance: Instance) =>
    creationOf(instance) !== null && creationOf(instance) === attributes.created_at;
  for (const name of namesOf(object)) {
    const named = host.bulk
      ? (await instancesIn(host, project)).find((one) => one.name === name)
      : await host.client.find(routeTo(project, name), instanceSchema);
    if (named && (hasId(named) || hasDate(named))) return { route: routeTo(project, name), instance: named };
  }
  for (const waypoint of waypointsOf(host, object)) {
    const instance = await host.client.find(waypoint, instanceSchema);
    if (instance && hasId(instance) && hasToken(instance)) return { route: waypoint, instance };
  }

  const list = (name: string) =>
    host.bulk ? instancesIn(host, name) : host.client.list({ path: ['instances'], project: name }, instanceSchema);
  const [renamed, twin] = (await list(project)).filter((one) => hasId(one) && (!attributes.created_at || hasDate(one)));
  if (renamed && !twin) return { route: routeTo(project, renamed.name), instance: renamed };
  if (object.deleting) return undefined;
  for (const name of new Set([project, ...(await projectsWith(host))])) {
    const instance = (await list(name)).find((one) => hasId(one) && hasToken(one));
    if (instance) return { route: routeTo(name, instance.name), instance, mayBeCopy: true };
  }
  return undefined;
}

/** Waits for any operation that a killed run left under way, and then finds the instance. */
export async function locate(host: Host, object: TrackedInstance): Promise<LocatedInstance | undefined> {
  for (const name of namesOf(object)) await outlastChanges(host, routeTo(projectOf(host, object.spec), name));
  return findInstance(host, object);
}

export async function locateOrThrow(host: Host, object: TrackedInstance): Promise<LocatedInstance> {
  const located = await locate(host, object);
  if (!located) throw new UserError('it has gone from the server', 'Apply again.');
  return located;
}

export function interfacesOf({ expanded_devices, expanded_config }: Instance): GuestInterface[] {
  return Object.entries(expanded_devices)
    .filter(([, { type }]) => type === 'nic')
    .sort(([a], [b]) => a.localeCompare(b, 'en', { numeric: true }))
    .map(([name, { hwaddr }]) => ({ name, mac: hwaddr ?? expanded_config[`volatile.${name}.hwaddr`] }));
}

export function addressesIn(state: State | null | undefined): SeenAddress[] {
  return Object.entries(state?.network ?? {}).flatMap(([name, { hwaddr, addresses }]) =>
    addresses.map(({ address }) => ({ address, mac: hwaddr, interface: name })),
  );
}

/** The root device of the spec, if somebody else has moved the disk out of the pool that it names. */
export function movedRoot({ expanded_devices }: Instance, object: TrackedInstance | undefined) {
  const rootIn = (spec?: InstanceSpec) => Object.entries(spec?.devices ?? {}).find(([, one]) => isRoot(one)) ?? [];
  const [name = '', device] = rootIn(object?.spec);
  const pool = rootPool(expanded_devices);
  // An unfinished update may have been taking it to the pool of a profile.
  const mayBeOurs = (spec: InstanceSpec) => (rootPool(rawDevices(spec.devices)) ?? pool) === pool;
  if (!pool || !isReference(device?.pool) || object?.formerSpecs.some(mayBeOurs)) return undefined;
  return { name, pool, declared: device.pool };
}

/** A root disk that was moved reads as being in its declared pool, since moving it back would undo somebody's work. */
function observedDevices(
  host: Host,
  project: string,
  instance: Instance,
  object: TrackedInstance | undefined,
): Devices {
  const devices = readDevices(host, project, pluggedIn(instance).devices);
  const moved = movedRoot(instance, object);
  if (!moved || !own(devices, moved.name)) return devices;
  host.notice(`The root disk of ${instance.name} has been moved to the pool "${moved.pool}", and stays there.`);
  return { ...devices, [moved.name]: { ...devices[moved.name], pool: moved.declared } };
}

/** The server does not show a profile's NIC or root disk that the instance overrides, so the profiles are read if there may be one. */
async function inheritedDevices(host: Host, project: string, instance: Instance): Promise<RawDevices> {
  const { profiles, expanded_devices, devices } = instance;
  if (profiles.length > 0 && Object.values(pluggedIn(instance).devices).some((one) => isNic(one) || isRoot(one)))
    return layered(await profilesIn(host, project), profiles).devices;
  return pick(expanded_devices, (name) => !Object.hasOwn(devices, name));
}

/** What the rules need to know besides the values. */
export interface SeenInstance extends Observation<InstanceSpec>, MaybeMoved {
  readonly suspended?: boolean;
  /** The devices of its profiles. */
  readonly inherited?: RawDevices;
}

export async function observation(
  host: Host,
  { route, instance, mayBeCopy }: LocatedInstance,
  object?: TrackedInstance,
): Promise<SeenInstance> {
  const { name, config } = settled(instance);
  const { project = '' } = route;
  const running = isRunning(instance);
  const state = running && (instance.state ?? (await host.client.find(below(route, 'state'), stateSchema)));
  const nics = interfacesOf(instance);
  const seen = state ? addressesIn(state) : [];
  const last = (object?.attributes.ips ?? []) as string[];
  const present = nics.flatMap((nic) => addressesOn(nic, seen)[0] ?? []);
  const lostIpv4 = present.some((ip, at) => ip.includes(':') && last[at]?.includes('.') && isBooting(instance));
  const [ipv6 = null] = nics.flatMap((nic) => addressesOn(nic, seen)).filter((ip) => ip.includes(':'));

  const cpus = /^[1-9]\d*$/.test(config['limits.cpu'] ?? '') ? Number(config['limits.cpu']) : null;
  const memory = bytesIn(config['limits.memory']) ?? null;
  const autostart = config['boot.autostart'] === undefined ? null : isTrue(config['boot.autostart']);
  const fields = keysWithFields(object?.spec ?? {});
  const isShown = (key: string) =>
    own(object?.spec.config, key) !== undefined || !(isOwnKey(key) || key in fields || /^(volatile|image)\./.test(key));
  return {
    id: uuidOf(instance),
    mark: markOf(instance),
    unfinished:
      (hasStash(instance) ? { reason: 'it is labelled as kept', restart: true } : undefined) ??
      unfinishedUnplugging(instance) ??
      unfinishedBorrowing(instance) ??
      unfinishedMoving(instance) ??
      (object && unfinishedMove(host, object.spec, project)),
    foundAs: mayBeCopy && `the instance "${idOf(host, project, name)}"`,
    power: powerStateOf(instance),
    suspended: isSuspended(instance),
    inherited: object && (await inheritedDevices(host, project, instance)),
    values: {
      name,
      type: instance.type,
      description: observedDescription(instance, object?.spec.description),
      profiles: instance.profiles.map((profile) => referenceTo(idOf(host, project, profile), profile)),
      memory,
      vcpus: cpus,
      autostart,
      config: pick(config, isShown),
      devices: observedDevices(host, project, instance, object),
      running,
      ephemeral: instance.ephemeral,
      project: referenceTo(project),
      // A cluster may move an instance, as when it evacuates a member, so only a search reports the target.
      target: object ? undefined : memberOf(instance),
    },
    attributes: {
      ...ipAttributes(lostIpv4 ? [] : present, last, object?.kept ? last.length : nics.length),
      ipv6: ipv6 ?? object?.attributes.ipv6 ?? null,
      macs: nics.map(({ mac }) => mac ?? null),
      pool: rootPool(instance.expanded_devices) ?? null,
      location: memberOf(instance) ?? null,
      fingerprint: config['volatile.base_image'] ?? null,
      created_at: mayBeCopy ? (object?.attributes.created_at ?? null) : creationOf(instance),
    },
  };
}

const BOOT_MS = 120_000;

/** A booting guest often has its IPv6 address before its DHCP lease, so its last IPv4 address is kept for a while. */
function isBooting({ last_used_at }: Instance): boolean {
  return Date.now() - Date.parse(String(last_used_at)) < BOOT_MS;
}
