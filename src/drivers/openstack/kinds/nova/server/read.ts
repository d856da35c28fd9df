import { nameOf, type Reference, referenceTo } from '../../../../../sdk/index.ts';
import { HostError } from '../../../../../util/errors.ts';
import { MiB } from '../../../../../util/units.ts';
import { findByNameOrId, type Host, listAll } from '../../../api/collection.ts';
import { images } from '../../glance/collection.ts';
import { networks, type Port, securityGroups } from '../../neutron/collections.ts';
import { floatingAddresses, isMadeByNova, portsOf } from '../../neutron/devices.ts';
import { addressAttributes } from '../../shared/addresses.ts';
import { textOrNull } from '../../shared/fields.ts';
import { withoutMark } from '../../shared/metadata.ts';
import type { Observed } from '../../shared/observation.ts';
import { referenceFor, referencesTo, refersToSame, sourceImage } from '../../shared/references.ts';
import { flavors, type Server, serverGroups, sourceImageId } from '../collections.ts';
import { faultOf } from './actions.ts';
import type { TrackedServer } from './contexts.ts';
import { awaitsConfirmation, hasOutgrown } from './flavor.ts';
import { pairInterfaces } from './interfaces.ts';
import { zoneOf } from './keep-data/zone.ts';
import { isRunning, powerStateOf } from './power.ts';
import type { Interface, Spec } from './schema.ts';
import { attachedVolumes, rootVolumeOf } from './volumes.ts';

type Values = Observed<Spec>['values'];

/** Nova shows only the flavor's name, so the id comes from the manifest or a lookup. A deleted flavor still matches. */
async function flavorOf(host: Host, server: Server, object?: TrackedServer): Promise<Reference | undefined> {
  const name = server.flavor?.original_name;
  const written = object?.spec.flavor;
  if (!name) return undefined;
  if (written && (nameOf(written) === name || object.notes.flavor === `${written.$to} ${name}`) && written.$to !== name)
    return referenceTo(written.$to, name);
  return referenceTo((await findByNameOrId(host, flavors, name))[0]?.id ?? name, name);
}

async function resizedFrom(host: Host, server: Server, { flavor }: Spec): Promise<Reference | undefined> {
  const [before] = flavor && awaitsConfirmation(server) ? await findByNameOrId(host, flavors, flavor.$to) : [];
  return before && hasOutgrown(server, before) ? referenceTo(before.id, before.name) : undefined;
}

/** Returns the security groups of the first port that differs from the manifest, so that drift on any port shows. */
async function groupsOn(
  host: Host,
  held: readonly Port[],
  written: readonly Reference[] = [],
): Promise<Reference[] | undefined> {
  const secured = held.filter((port) => port.port_security_enabled !== false);
  const all = await Promise.all(secured.map((port) => referencesTo(host, securityGroups, port.security_groups)));
  const agrees = (shown: Reference[]) =>
    shown.length === written.length && written.every((one) => shown.some((other) => refersToSame(one, other)));
  return all.find((shown) => !agrees(shown)) ?? all[0];
}

/** Reads all devices of a server that has no record, as for an import. */
async function allDevices(host: Host, server: Server, held: readonly Port[]): Promise<Values> {
  const root = await rootVolumeOf(host, server);
  const group = (await listAll(host, serverGroups)).find(({ members }) => members.includes(server.id));
  const secured = held.filter((port) => isMadeByNova(port) && port.port_security_enabled !== false);
  const describe = async (port: Port): Promise<Interface> =>
    isMadeByNova(port)
      ? { network: await referenceFor(host, networks, port.network_id) }
      : { port: referenceTo(port.id, port.name) };
  return {
    boot_volume: root && { volume: root },
    interfaces: await Promise.all(held.map(describe)),
    volumes: (await attachedVolumes(host, server)).filter(({ $to }) => $to !== root?.$to),
    // One list in the manifest cannot describe ports whose groups differ.
    security_groups:
      new Set(secured.map((port) => port.security_groups.toSorted().join())).size === 1
        ? await groupsOn(host, secured)
        : undefined,
    server_group: group && referenceTo(group.id, group.name),
    availability_zone: server['OS-EXT-AZ:availability_zone'] || undefined,
  };
}

/** Reads only the devices that the spec names. Others, such as Kubernetes, attach volumes and ports of their own. */
async function declaredDevices(
  host: Host,
  server: Server,
  pairs: ReadonlyMap<Interface, Port>,
  spec: Spec,
): Promise<Values> {
  const madeByNova = [...pairs].flatMap(([nic, port]) => (nic.network ? port : []));
  const attached = spec.volumes.length > 0 ? await attachedVolumes(host, server) : [];
  const { vcpus = 0, ram = 0 } = server.flavor ?? {};
  return {
    interfaces: spec.interfaces.filter((nic) => pairs.has(nic)),
    volumes: attached.filter((shown) => spec.volumes.some((written) => refersToSame(written, shown))),
    attached_volumes: server['os-extended-volumes:volumes_attached'].map(({ id }) => referenceTo(id)),
    current_zone: zoneOf(server),
    resized_from: await resizedFrom(host, server, spec),
    security_groups: spec.security_groups && (await groupsOn(host, madeByNova, spec.security_groups)),
    // These are minimums, so they are reported only when the flavor is too small.
    vcpus: vcpus < (spec.vcpus ?? 0) ? vcpus : undefined,
    memory: ram * MiB < (spec.memory ?? 0) ? ram * MiB : undefined,
  };
}

export async function readServer(host: Host, server: Server, object?: TrackedServer): Promise<Observed<Spec>> {
  if (server.status === 'UNKNOWN' && !server.flavor)
    throw new HostError('Nova cannot reach the cell that holds it', 'unknown', 'Try again once the cloud is well.');
  if (server.status === 'ERROR' && object?.done.includes('build'))
    host.notice(`${object.mark.address}: ${faultOf(server)}`);
  if (server.status === 'SOFT_DELETED' && object && !object.deleting)
    host.notice(
      `${object.mark.address} was deleted outside vmctl. Until the next apply, "openstack server restore ${server.id}" brings it back.`,
    );
  const held = await portsOf(host, server.id);
  const pairs = await pairInterfaces(host, object?.spec.interfaces ?? [], held);
  const ordered = new Set([...(object?.spec.interfaces.flatMap((nic) => pairs.get(nic) ?? []) ?? []), ...held]);
  const imageId = sourceImageId(server);
  return {
    power: powerStateOf(server),
    unfinished: object?.notes.hasCopies && {
      reason: 'an interrupted revert has left copies of a snapshot',
      restart: false,
    },
    values: {
      name: server.name,
      description: textOrNull(server.description, object?.spec.description),
      flavor: await flavorOf(host, server, object),
      image: imageId ? await sourceImage(host, images, imageId, object?.spec.image, object?.notes.image) : null,
      keypair: server.key_name ? referenceTo(server.key_name) : null,
      metadata: withoutMark(server.metadata),
      tags: server.tags,
      running: isRunning(server),
      ...(await (object ? declaredDevices(host, server, pairs, object.spec) : allDevices(host, server, held))),
    },
    attributes: {
      ...addressAttributes([...ordered].flatMap(({ fixed_ips }) => fixed_ips.map(({ ip_address }) => ip_address))),
      floating_ip: (await Promise.all([...ordered].map((port) => floatingAddresses(host, port)))).flat()[0] ?? null,
    },
  };
}
