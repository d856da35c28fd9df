import * as z from 'zod';
import type { GuestInterface, Observation, SeenAddress } from '../../../../sdk/index.ts';
import { referenceTo } from '../../../../sdk/index.ts';
import { addressesOn } from '../../../../toolkit/machine/addresses.ts';
import { ipAttributes } from '../../../../toolkit/machine/last-addresses.ts';
import { listOf } from '../../../../transport/reply.ts';
import { UserError } from '../../../../util/errors.ts';
import { own } from '../../../../util/json.ts';
import { outlastChanges, outlastStarts } from '../../api/operations.ts';
import { below, type Route } from '../../api/route.ts';
import { bytesIn, configReply, isOwnKey, pick } from '../shared/config.ts';
import { devicesReply, readDevices, rootPool } from '../shared/devices.ts';
import { entitySchema, markOf, memberOf, observedDescription } from '../shared/entity.ts';
import { type Host, idOf, isTrue, projectOf } from '../shared/scope.ts';
import { unfinishedBorrowing } from './borrowed.ts';
import type { TrackedInstance } from './contexts.ts';
import { type InstanceSpec, keysWithFields } from './schema.ts';

export const stateSchema = z.object({
  status: z.string(),
  /** -1 in a VM whose agent does not answer. */
  processes: z.number().default(-1),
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
  ephemeral: z.boolean().default(false),
  /** A stopped instance has its memory saved on disk. */
  stateful: z.boolean().optional(),
  profiles: listOf(z.string()),
  devices: devicesReply,
  expanded_config: configReply,
  expanded_devices: devicesReply,
});

export type Instance = z.output<typeof instanceSchema>;

const fullSchema = instanceSchema.extend({ state: stateSchema.nullish(), snapshots: listOf(entitySchema) });

type FullInstance = Instance & { state?: State | null };

export function routeTo(project: string, name: string): Route {
  return { path: ['instances', name], project };
}

/**
 * Lists a project's instances with their state and snapshots. One that a killed run left in the middle of a start or a
 * restart shows as stopped, and a plan would then skip its restart. So such operations are waited for.
 */
export function instancesIn(host: Host, project: string) {
  const list = () => host.client.list({ path: ['instances'], project }, fullSchema, 2);
  return host.once(`instances in ${project}`, async () => {
    const all = await list();
    const off = all.filter((instance) => instance.status !== 'Running' && markOf(instance));
    const routes = off.map(({ name }) => routeTo(project, name));
    return routes.length > 0 && (await outlastStarts(host, project, routes)) ? list() : all;
  });
}

export function uuidOf({ config, name }: Instance): string {
  return config['volatile.uuid'] ?? name;
}

/** The result includes the instance's state only in a bulk read. */
export async function findInstance(host: Host, object: TrackedInstance): Promise<FullInstance | undefined> {
  const { id, spec, mark } = object;
  const project = projectOf(host, spec);
  const route = routeTo(project, spec.name);
  if (id === undefined) {
    // A create operation is listed before its instance is, and removes the instance if it fails.
    await outlastChanges(host, route);
    const found = await host.client.find(route, instanceSchema);
    return found && markOf(found)?.token === mark.token ? found : undefined;
  }
  const hasId = (instance: Instance) => uuidOf(instance) === id;
  const all = host.bulk ? await instancesIn(host, project) : [await host.client.find(route, instanceSchema)];
  const named = all.find((instance) => instance?.name === spec.name);
  if (named && hasId(named)) return named;
  const others = host.bulk ? all : await host.client.list({ path: ['instances'], project }, instanceSchema);
  const renamed = others.find((instance) => instance && hasId(instance));
  // Restoring a backup may change the UUID, so the name and mark together also count. A copy has another name.
  return renamed ?? (named && markOf(named)?.token === mark.token ? named : undefined);
}

export interface LocatedInstance {
  readonly route: Route;
  readonly instance: Instance;
}

/** Waits for any operation that a killed run left under way, and then finds the instance, which may be renamed. */
export async function locate(host: Host, object: TrackedInstance): Promise<LocatedInstance | undefined> {
  const project = projectOf(host, object.spec);
  await outlastChanges(host, routeTo(project, object.spec.name));
  const instance = await findInstance(host, object);
  return instance && { route: routeTo(project, instance.name), instance };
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

export async function observation(
  host: Host,
  project: string,
  instance: FullInstance,
  object?: TrackedInstance,
): Promise<Observation<InstanceSpec>> {
  const { name, config, status } = instance;
  const running = status === 'Running';
  const state =
    running && (instance.state ?? (await host.client.find(below(routeTo(project, name), 'state'), stateSchema)));
  const nics = interfacesOf(instance);
  const seen = state ? addressesIn(state) : [];
  const last = (object?.attributes.ips ?? []) as string[];
  const present = nics.flatMap((nic) => addressesOn(nic, seen)[0] ?? []);
  const lostIpv4 = present.some((ip, at) => ip.includes(':') && last[at]?.includes('.') && isBooting(instance));
  const [ipv6 = null] = nics.flatMap((nic) => addressesOn(nic, seen)).filter((ip) => ip.includes(':'));

  const cpus = /^\d+$/.test(config['limits.cpu'] ?? '') ? Number(config['limits.cpu']) : null;
  const memory = bytesIn(config['limits.memory']) ?? null;
  const autostart = config['boot.autostart'] === undefined ? null : isTrue(config['boot.autostart']);
  const fields = keysWithFields(object?.spec ?? {});
  const isShown = (key: string) =>
    own(object?.spec.config, key) !== undefined || !(isOwnKey(key) || key in fields || /^(volatile|image)\./.test(key));
  return {
    id: uuidOf(instance),
    mark: markOf(instance),
    unfinished: unfinishedBorrowing(instance),
    values: {
      name,
      type: instance.type,
      description: observedDescription(instance, object?.spec.description),
      profiles: instance.profiles.map((profile) => referenceTo(idOf(host, project, profile), profile)),
      memory,
      vcpus: cpus,
      autostart,
      config: pick(config, isShown),
      devices: readDevices(host, project, instance.devices),
      running,
      ephemeral: instance.ephemeral,
      project: referenceTo(project),
      // A cluster may move an instance, as when it evacuates a member, so only a search reports the target.
      target: object ? undefined : memberOf(instance),
    },
    attributes: {
      ...ipAttributes(lostIpv4 ? [] : present, last, nics.length),
      ipv6: ipv6 ?? object?.attributes.ipv6 ?? null,
      macs: nics.map(({ mac }) => mac ?? null),
      pool: rootPool(instance.expanded_devices) ?? null,
      location: memberOf(instance) ?? null,
      fingerprint: config['volatile.base_image'] ?? null,
    },
  };
}

const BOOT_MS = 120_000;

/** A booting guest often has its IPv6 address before its DHCP lease, so its last IPv4 address is kept for a while. */
function isBooting({ last_used_at }: Instance): boolean {
  return Date.now() - Date.parse(String(last_used_at)) < BOOT_MS;
}
