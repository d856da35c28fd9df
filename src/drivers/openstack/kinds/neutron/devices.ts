/** The ports that are attached to servers and routers. */
import { parseMark } from '../../../../sdk/index.ts';
import { HostError } from '../../../../util/errors.ts';
import { ensuring } from '../../../../util/tolerate.ts';
import { type Host, list, listWhere, pathOf } from '../../api/collection.ts';
import { hasStatus, unless } from '../../api/errors.ts';
import { retryOnConflict } from '../../api/waits.ts';
import { type FloatingIp, floatingIps, type Port, ports, routers } from './collections.ts';

export function isRouterInterface({ device_owner }: Port): boolean {
  return /^network:(router_interface|ha_router_replicated_interface)/.test(device_owner);
}

/** Returns the ports of a server or a router, oldest first. */
export async function portsOf(host: Host, deviceId: string): Promise<Port[]> {
  const held = host.bulk
    ? await listWhere(host, ports, 'device_id', deviceId)
    : await list(host, ports, { device_id: deviceId, project_id: undefined });
  return held.toSorted((a, b) => a.created_at.localeCompare(b.created_at));
}

/** Returns the floating IPs that lead to a port. A cloud without routers has no such collection. */
export async function floatingIpsOf(host: Host, { id }: Port): Promise<FloatingIp[]> {
  return (await unless([403, 404], listWhere(host, floatingIps, 'port_id', id))) ?? [];
}

export async function floatingAddresses(host: Host, port: Port): Promise<string[]> {
  return (await floatingIpsOf(host, port)).map(({ floating_ip_address }) => floating_ip_address).sort();
}

/** Returns the ports on a network, including those of other projects where the cloud shows them. */
export function portsOn(host: Host, networkId: string): Promise<Port[]> {
  return host.once(`ports on ${networkId}`, () => list(host, ports, { network_id: networkId, project_id: undefined }));
}

/** Nova makes a port without a name or a mark for each interface that names a network. */
export function isMadeByNova(port: Port): boolean {
  return port.name === '' && !parseMark(port.description);
}

const REMADE_FOR = 'Made again by vmctl for the server ';

/** The description of a port that stands for one that Nova made, which a kept server gave up. */
export const remadeFor = (serverId: string) => REMADE_FOR + serverId;

export function remadeServerId({ description }: Port): string | undefined {
  return description.startsWith(REMADE_FOR) ? description.slice(REMADE_FOR.length) : undefined;
}

export async function subnetsJoinedTo(host: Host, routerId: string): Promise<string[]> {
  const interfaces = (await portsOf(host, routerId)).filter(isRouterInterface);
  return interfaces.flatMap(({ fixed_ips }) => fixed_ips.map(({ subnet_id }) => subnet_id));
}

function changeInterface({ client }: Host, action: string, routerId: string, subnetId: string): Promise<unknown> {
  return client.call('Neutron', 'PUT', pathOf(routers, routerId, action), { json: { subnet_id: subnetId } });
}

export async function joinRouter(host: Host, routerId: string, subnetId: string): Promise<void> {
  // Neutron answers 400 if the subnet has joined already. It answers 409 while the same call of a killed run is still
  // running, or another router holds the gateway address.
  const isRefusal = (error: unknown) => hasStatus(error, 400, 409);
  const isJoined = async () => (await subnetsJoinedTo(host, routerId)).includes(subnetId);
  try {
    await retryOnConflict(host, () =>
      ensuring(isRefusal, changeInterface(host, 'add_router_interface', routerId, subnetId), isJoined),
    );
  } catch (error) {
    if (!hasStatus(error, 400, 409)) throw error;
    throw new HostError(
      error.message,
      'refused',
      'A subnet needs a gateway address that no other router or port holds.',
    );
  }
}

export async function leaveRouter(host: Host, routerId: string, subnetId: string): Promise<void> {
  await retryOnConflict(host, () =>
    unless([404], changeInterface(host, 'remove_router_interface', routerId, subnetId)),
  );
}
