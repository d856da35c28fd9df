import { type Claim, claim, known, type Planned, referenceTo } from '../../../../../sdk/index.ts';
import { pairBy, refersTo } from '../../../../../toolkit/matching.ts';
import { standardAddress } from '../../../../../util/cidr.ts';
import { HostError } from '../../../../../util/errors.ts';
import { type Host, listWhere, pathOf, put, remove } from '../../../api/collection.ts';
import { unless } from '../../../api/errors.ts';
import { retryOnConflict, waitBriefly, waitFor } from '../../../api/waits.ts';
import { addressClaim } from '../../neutron/blockers.ts';
import { networks, type Port, ports, securityGroups } from '../../neutron/collections.ts';
import { isMadeByNova, portsOf, remadeFor } from '../../neutron/devices.ts';
import { giveAddress } from '../../neutron/port/addresses.ts';
import { findOne, idOf, idsOf, referenceFor, refersToSame } from '../../shared/references.ts';
import { servers } from '../collections.ts';
import type { ServerStep, TrackedServer } from './contexts.ts';
import { type Interface, interfaceName, type Spec } from './schema.ts';

/** Nova accepts and then drops a detach that overtakes the attach of its port, so the request is repeated this often. */
const DETACH_AGAIN_MS = 10_000;

/** The port that an interface names, or else its address. */
export function interfaceClaim(nic: Planned<Interface> | undefined): Claim | undefined {
  const port = known(nic?.port);
  return port
    ? claim('port', 'interfaces', port.address ?? port.$to)
    : addressClaim(nic?.network, 'interfaces', nic?.address);
}

/** Pairs each interface with its attached port. Interfaces that name a port or an address are matched first. */
export async function pairInterfaces(
  host: Host,
  written: readonly Interface[],
  held: readonly Port[],
): Promise<Map<Interface, Port>> {
  const free = await Promise.all(
    held.map(async (port) => ({ port, network: await referenceFor(host, networks, port.network_id) })),
  );
  const isOnNetwork = (nic: Interface, { port, network }: (typeof free)[number]) =>
    !!nic.network && refersToSame(nic.network, network) && isMadeByNova(port);
  const holds = ({ fixed_ips }: Port, address: string) =>
    fixed_ips.some(({ ip_address }) => standardAddress(ip_address) === address);
  const pairs = pairBy((nic) => nic, written, free, [
    (nic, { port }) => !!nic.port && refersTo(nic.port, port),
    (nic, one) => !!nic.address && isOnNetwork(nic, one) && holds(one.port, nic.address),
    (nic, one) => !nic.address && isOnNetwork(nic, one),
  ]);
  return new Map([...pairs].map(([nic, { port }]) => [nic, port]));
}

/** Waits for another server to release the port. A port that was made before its subnet is given an address. */
async function readyPort(
  context: ServerStep,
  spec: Spec,
  { port: reference }: Required<Pick<Interface, 'port'>>,
): Promise<Port> {
  const find = () => findOne(context, ports, reference);
  const port = (await waitBriefly(context, async () => find().then((one) => !one.device_id && one))) ?? (await find());
  if (port.device_id && port.device_id !== context.object.id)
    throw new HostError(
      `the port ${port.name || port.id} is in use by ${port.device_id}`,
      'refused',
      'Detach it there first.',
    );
  if (
    port.fixed_ips.length > 0 ||
    port.ip_allocation === 'deferred' ||
    !spec.addressed_ports?.includes(reference.address ?? '')
  )
    return port;
  await context.step(`give ${port.id} an address`, () => giveAddress(context, port.id));
  return find();
}

/**
 * Returns the `networks` of a create call. Nova refuses to boot with a port that has no address, unless its
 * `ip_allocation` says that this is intended. Such ports are left out here, and attached after the boot.
 */
export async function bootNetworks(context: ServerStep, spec: Spec): Promise<object[] | 'none'> {
  const requests: object[] = [];
  for (const { port: reference, network, address } of spec.interfaces) {
    const port = reference && (await readyPort(context, spec, { port: reference }));
    if (network) requests.push({ uuid: await idOf(context, networks, network), fixed_ip: address });
    else if (port?.fixed_ips.length || /^(none|deferred)$/.test(port?.ip_allocation ?? ''))
      requests.push({ port: port?.id });
  }
  return requests.length > 0 ? requests : 'none';
}

/** Sends one request to attach or detach an interface, and notes it until Nova has completed it. */
async function changeInterface(context: ServerStep, id: string, step: string, work: () => Promise<unknown>) {
  await context.note({ attachingAt: Date.now(), portsBefore: (await portsOf(context, id)).length });
  await context.step(step, work);
  await context.note({ attachingAt: null });
}

/** The request of a killed run may still complete. It would then add a second interface, or undo what this run does. */
export async function awaitInterfaceRequest(context: ServerStep, id: string): Promise<void> {
  const { attachingAt, portsBefore } = context.object.notes;
  if (!attachingAt) return;
  const leftMs = attachingAt + context.client.settleMs - Date.now();
  const hasCompleted = async () => {
    if (portsBefore !== undefined && (await portsOf(context, id)).length !== portsBefore) return true;
    if (leftMs > 0) context.notice(`Waiting for Nova to finish with an interface of ${context.object.mark.address}.`);
    return false;
  };
  await waitBriefly(context, hasCompleted, leftMs);
  await context.note({ attachingAt: null });
}

export function attachInterface(
  context: ServerStep,
  id: string,
  nic: Interface,
  interfaceAttachment: object,
): Promise<void> {
  return changeInterface(context, id, `attach interface ${interfaceName(nic)}`, () =>
    retryOnConflict(context, () =>
      context.client.call('Nova', 'POST', pathOf(servers, id, 'os-interface'), { json: { interfaceAttachment } }),
    ),
  );
}

export async function attachMissing(context: ServerStep, id: string, spec: Spec): Promise<void> {
  if (spec.interfaces.length === 0) return;
  const pairs = await pairInterfaces(context, spec.interfaces, await portsOf(context, id));
  for (const nic of spec.interfaces.filter((one) => !pairs.has(one))) {
    const interfaceAttachment = nic.network
      ? { net_id: await idOf(context, networks, nic.network), fixed_ips: nic.address && [{ ip_address: nic.address }] }
      : { port_id: nic.port && (await readyPort(context, spec, { port: nic.port })).id };
    await attachInterface(context, id, nic, interfaceAttachment);
  }
}

/** Returns `all` without `others`. Each of the others accounts for one equal interface. */
function without(all: readonly Interface[], others: readonly Interface[]): Interface[] {
  const isEqual = (a: Interface, b: Interface) =>
    a.port?.$to === b.port?.$to && a.network?.$to === b.network?.$to && a.address === b.address;
  const pairs = pairBy((nic) => nic, all, others, [isEqual]);
  return all.filter((nic) => !pairs.has(nic));
}

/** Returns the interfaces that any of the specs may have attached. One that several specs have counts once. */
export function interfacesOf(specs: readonly Spec[]): Interface[] {
  const all: Interface[] = [];
  for (const { interfaces } of specs) all.push(...without(interfaces, all));
  return all;
}

/** Returns the attached ports of the `former` interfaces, but never a port of one in `staying`. */
export async function leavingPorts(
  host: Host,
  id: string,
  former: readonly Interface[],
  staying: readonly Interface[],
): Promise<Map<Interface, Port>> {
  // An interface that is in both lists keeps its port, so here it could only match someone else's.
  const dropped = without(former, staying);
  if (dropped.length === 0) return new Map();
  const held = await portsOf(host, id);
  const kept = new Set((await pairInterfaces(host, staying, held)).values());
  const rest = held.filter((port) => !kept.has(port));
  return pairInterfaces(host, dropped, rest);
}

/** The ports that a restore made for the server, and that are not attached. Nova would have deleted its own. */
export async function loosePorts(host: Host, { notes: { remadePortsOf: id } }: TrackedServer): Promise<Port[]> {
  return id ? (await listWhere(host, ports, 'description', remadeFor(id))).filter(({ device_id }) => !device_id) : [];
}

export async function deleteLoosePorts(context: ServerStep): Promise<void> {
  for (const { id, mac_address } of await loosePorts(context, context.object))
    await context.step(`delete port ${mac_address}`, () => remove(context, ports, id));
}

export async function detachPorts(context: ServerStep, id: string, leaving: Map<Interface, Port>): Promise<void> {
  for (const [nic, port] of leaving) {
    const path = pathOf(servers, id, 'os-interface', port.id);
    const isDetached = async () => (await portsOf(context, id)).every((other) => other.id !== port.id);
    await changeInterface(context, id, `detach interface ${interfaceName(nic)}`, () =>
      waitFor(context, async () => {
        await retryOnConflict(context, () => unless([404], context.client.call('Nova', 'DELETE', path)));
        return waitBriefly(context, isDetached, DETACH_AGAIN_MS);
      }),
    );
  }
  await deleteLoosePorts(context);
}

/** Sets the groups of the ports that Nova made: to the spec's, or to what `change` returns for a port's own. */
export async function setSecurityGroups(
  context: ServerStep,
  id: string,
  spec: Pick<Spec, 'interfaces' | 'security_groups'>,
  change?: (held: string[]) => string[],
): Promise<void> {
  const pairs = await pairInterfaces(context, spec.interfaces, await portsOf(context, id));
  for (const [nic, port] of pairs) {
    if (!nic.network || port.port_security_enabled === false) continue;
    const security_groups =
      change?.(port.security_groups) ??
      (await idsOf(context, securityGroups, spec.security_groups ?? [referenceTo('default')]));
    if (security_groups.toSorted().join() === port.security_groups.toSorted().join()) continue;
    await context.step(`security groups of ${port.mac_address}`, () =>
      put(context, ports, port.id, { security_groups }),
    );
  }
}
