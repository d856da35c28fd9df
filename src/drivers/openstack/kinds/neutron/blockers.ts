/** Reports at plan which ports would keep an object from being deleted, or an address from being taken. */

import { claim, isReference, known, parseMark, referencesIn } from '../../../../sdk/index.ts';
import { shortList } from '../../../../toolkit/checks.ts';
import { refersTo } from '../../../../toolkit/matching.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { standardAddress } from '../../../../util/cidr.ts';
import type { Path } from '../../../../util/json.ts';
import { findByNameOrId, get } from '../../api/collection.ts';
import { servers } from '../nova/collections.ts';
import type { AnyCheck } from '../shared/contexts.ts';
import { floatingIps, networks, type Port, routers } from './collections.ts';
import { isMadeByNova, isRouterInterface, portsOn, remadeServerId } from './devices.ts';

/** The object that a port goes with. */
interface Owner {
  readonly type: 'port' | 'server' | 'router' | 'floating_ip';
  readonly id: string;
}

/** Returns undefined for a port that Neutron makes and removes by itself, such as that of a DHCP agent. */
function ownerOf(port: Port): Owner | undefined {
  const { device_owner: owner, device_id: id } = port;
  if (parseMark(port.description)) return { type: 'port', id: port.id };
  const remadeFor = !id && remadeServerId(port);
  if (remadeFor) return { type: 'server', id: remadeFor };
  if (isRouterInterface(port) || owner === 'network:router_gateway') return { type: 'router', id };
  if (owner === 'network:floatingip') return { type: 'floating_ip', id };
  if (owner.startsWith('network:')) return undefined;
  return owner.startsWith('compute:') && isMadeByNova(port) ? { type: 'server', id } : { type: 'port', id: port.id };
}

function isTracked({ tracks }: AnyCheck, port: Port, { type, id }: Owner): boolean {
  return tracks('openstack.port', port.id) || tracks(`openstack.${type}`, id);
}

/** Names the server if it exists, and this state does not track it. */
export async function foreignServer(context: AnyCheck, id: string): Promise<string | undefined> {
  const server = id && !context.tracks('openstack.server', id) ? await get(context, servers, id) : undefined;
  if (server?.status === 'SOFT_DELETED') return `the soft-deleted server ${server.name}`;
  return server && !servers.isBeingDeleted?.(server) ? `the server ${server.name}` : undefined;
}

/** Names the owner of a port, unless this state tracks it. */
export async function foreignOwner(context: AnyCheck, port: Port): Promise<string | undefined> {
  const owner = ownerOf(port);
  if (!owner || isTracked(context, port, owner)) return undefined;
  const { type, id } = owner;
  if (type === 'router') return `the router ${(await get(context, routers, id))?.name || id}`;
  if (type === 'floating_ip') return `the floating IP ${(await get(context, floatingIps, id))?.name ?? id}`;
  if (type === 'server' && port.project_id === context.client.projectId) return foreignServer(context, id);
  return `the port ${`${port.name} (${port.id})`.trim()}`;
}

/** Whether a server of ours has more ports from Nova on this port's network than its specs have interfaces there. */
async function hasUndeclaredInterface(context: AnyCheck, { device_id, network_id }: Port): Promise<boolean> {
  const network = { id: network_id, name: (await get(context, networks, network_id))?.name };
  const declared = (recordOf(context, device_id)?.formerSpecs ?? []).map(
    ({ interfaces }) => referencesIn(interfaces).filter((one) => refersTo(one, network)).length,
  );
  const held = (await portsOn(context, network_id)).filter((one) => one.device_id === device_id && isMadeByNova(one));
  return held.length > Math.max(0, ...declared);
}

/** Names what holds the port, for a message. Returns undefined if the port will not block the delete. */
async function blockerName(context: AnyCheck, port: Port, blocksIfOurs: boolean): Promise<string | undefined> {
  const { leaving, action } = context;
  const owner = ownerOf(port);
  if (!owner || leaving.has(port.id) || leaving.has(owner.id)) return undefined;
  if (!isTracked(context, port, owner)) return action === 'delete' ? foreignOwner(context, port) : undefined;
  const address = recordOf(context, owner.id)?.mark.address;
  // Nothing detaches an interface that was added by hand, so the delete would fail after the declared ones had gone.
  if (
    owner.type === 'server' &&
    action === 'delete' &&
    leaving.has(port.network_id) &&
    (await hasUndeclaredInterface(context, port))
  )
    return `an interface that was added to ${address} by hand`;
  // A server of ours detaches from a network that is replaced, but not when only one of its subnets is.
  const blocks =
    owner.type === 'server'
      ? action === 'replace' && !leaving.has(port.network_id)
      : owner.type === 'port' && action === 'delete';
  return blocks && blocksIfOurs ? address : undefined;
}

/** Without `blocksIfOurs`, Neutron would take the address away from the ports, which is refused only for foreign ones. */
export async function refuseIfInUse(
  context: AnyCheck,
  what: string,
  held: readonly Port[],
  blocksIfOurs = true,
): Promise<void> {
  const names = (await Promise.all(held.map((port) => blockerName(context, port, blocksIfOurs)))).flatMap(
    (name) => name ?? [],
  );
  if (names.length === 0) return;
  context.refuse({
    path: [],
    message: `the ${what} cannot be deleted while it is used by ${shortList(names)}`,
    remedy:
      'Detach or remove those first. A port that names its subnet in fixed_ips follows it unasked. --replace works too, but a server then loses its data.',
  });
}

/** Names the owner of a port in a security group, unless the plan may take the port out of the group. */
export async function stayingMember(context: AnyCheck, port: Port): Promise<string | undefined> {
  const id = ownerOf(port)?.id ?? '';
  const stays =
    !context.leaving.has(id) && ['security_groups', 'interfaces'].every((field) => context.keepsField(id, field));
  return stays ? recordOf(context, id)?.mark.address : foreignOwner(context, port);
}

export function addressClaim(network: unknown, field: string, address: unknown) {
  const where = isReference(network) ? (network.address ?? network.$to) : undefined;
  return typeof where === 'string' ? claim(`address on ${where}`, field, address) : undefined;
}

/** If one of our own objects has the address unasked, this only warns, because its update may give the address up. */
export async function checkAddressIsFree(
  context: AnyCheck,
  network: unknown,
  address: unknown,
  path: Path,
): Promise<void> {
  const nameOrId = isReference(network) ? known(network.$to) : undefined;
  if (!nameOrId || typeof address !== 'string' || context.isFreed(addressClaim(network, '', address))) return;
  const [found] = await findByNameOrId(context, networks, nameOrId);
  const port = (found ? await portsOn(context, found.id) : []).find(({ fixed_ips }) =>
    fixed_ips.some(({ ip_address }) => standardAddress(ip_address) === address),
  );
  const ids = port ? [port.id, ownerOf(port)?.id ?? ''] : [];
  if (!port || ids.some((id) => id === context.object?.id || context.leaving.has(id))) return;
  const foreign = await foreignOwner(context, port);
  const holder = foreign ?? recordOf(context, ids[1])?.mark.address ?? `the port ${port.id}`;
  context[foreign ? 'refuse' : 'warn']({
    path,
    message: `${holder} has this address`,
    remedy: 'Choose another, or free it first.',
  });
}
