/** The ports that are attached to servers and routers. */
import { HostError } from '../../../../util/errors.ts';
import { groupBy } from '../../../../util/json.ts';
import { type Host, list, listAll, pathOf } from '../../api/collection.ts';
import { hasStatus, unless } from '../../api/errors.ts';
import { retryOnConflict, waitBriefly } from '../../api/waits.ts';
import { type Port, ports, routers } from './collections.ts';

export function isRouterInterface({ device_owner }: Port): boolean {
  return /^network:(router_interface|ha_router_replicated_interface)/.test(device_owner);
}

/** Returns the ports of a server or a router, oldest first. */
export async function portsOf(host: Host, deviceId: string): Promise<Port[]> {
  const byDevice = () =>
    host.once('ports by device', async () => groupBy(await listAll(host, ports), (port) => port.device_id));
  const held = host.bulk
    ? (await byDevice()).get(deviceId)
    : await list(host, ports, { device_id: deviceId, project_id: undefined });
  return (held ?? []).toSorted((a, b) => a.created_at.localeCompare(b.created_at));
}

export async function subnetsJoinedTo(host: Host, routerId: string): Promise<string[]> {
  const interfaces = (await portsOf(host, routerId)).filter(isRouterInterface);
  return interfaces.flatMap(({ fixed_ips }) => fixed_ips.map(({ subnet_id }) => subnet_id));
}

function changeInterface({ client }: Host, action: string, routerId: string, subnetId: string): Promise<unknown> {
  return client.call('Neutron', 'PUT', pathOf(routers, routerId, action), { json: { subnet_id: subnetId } });
}

export async function joinRouter(host: Host, routerId: string, subnetId: string): Promise<void> {
  try {
    await changeInterface(host, 'add_router_interface', routerId, subnetId);
  } catch (error) {
    if (!hasStatus(error, 400, 409)) throw error;
    // Neutron refuses a repeated call: with 409 while the first is still running, and with 400 afterwards.
    const isJoined = async () => (await subnetsJoinedTo(host, routerId)).includes(subnetId);
    if (await waitBriefly(host, isJoined, error.status === 409 ? undefined : 0)) return;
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
