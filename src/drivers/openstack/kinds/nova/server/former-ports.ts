/** Takes the ports from a server that is kept, and gives it ports with the same MACs and addresses when it is restored. */
import { unescape as decode } from 'node:querystring';
import { type Reference, referenceTo } from '../../../../../sdk/index.ts';
import { pairBy } from '../../../../../toolkit/matching.ts';
import { recordOf } from '../../../../../toolkit/records.ts';
import { standardAddress } from '../../../../../util/cidr.ts';
import {
  type Collection,
  fetchExisting,
  findByNameOrId,
  get,
  type Host,
  type Item,
  list,
  put,
} from '../../../api/collection.ts';
import { unless } from '../../../api/errors.ts';
import { floatingIps, networks, type Port, ports, securityGroups } from '../../neutron/collections.ts';
import { floatingIpsOf, isMadeByNova, portsOf, remadeFor } from '../../neutron/devices.ts';
import { type FormerPort, remakePort } from '../../neutron/port/remake.ts';
import { PORT_KEY } from '../../shared/ownership.ts';
import { idOf, idsOf, referenceFor, referencesTo } from '../../shared/references.ts';
import { LONGEST_VALUE } from '../../shared/trash.ts';
import type { Server } from '../collections.ts';
import type { OnServer } from './contexts.ts';
import {
  attachInterface,
  attachMissing,
  deleteLoosePorts,
  detachPorts,
  interfacesOf,
  pairInterfaces,
} from './interfaces.ts';
import type { Interface } from './schema.ts';

/** A port of the server, and its interface unless it was added by hand. */
interface Held {
  readonly port: Port;
  readonly nic?: Interface;
  /** Only a network's owner may choose a MAC or an address on it, so a port on another project's is not given up. */
  readonly stays: boolean;
}

function targetOf({ port, network }: Interface): string | undefined {
  const reference = port ?? network;
  return reference?.address ?? reference?.$to;
}

export async function heldPorts(
  host: Host,
  { id, formerSpecs }: Pick<OnServer['object'], 'formerSpecs'> & { id: string },
): Promise<Held[]> {
  const all = await portsOf(host, id);
  const pairs = [...(await pairInterfaces(host, interfacesOf(formerSpecs), all))];
  const describe = async (port: Port) => {
    const [nic] = pairs.find(([, paired]) => paired === port) ?? [];
    const mayStay = isMadeByNova(port) && !nic?.address && !recordOf(host, port.network_id);
    const owner = mayStay && (await get(host, networks, port.network_id))?.project_id;
    return { port, nic, stays: !!owner && owner !== host.client.projectId };
  };
  return Promise.all(all.map(describe));
}

function isBoundByManifest(host: Host, floatingIpId: string): boolean {
  return !!recordOf(host, floatingIpId)?.formerSpecs.some(({ server, port }) => server ?? port);
}

async function describePort(host: Host, { port, nic }: Held): Promise<FormerPort> {
  const { mac_address: mac, port_security_enabled, allowed_address_pairs } = port;
  const addresses = port.fixed_ips.map(({ ip_address }) => standardAddress(ip_address) ?? ip_address);
  const common = { mac, addresses, target: nic && targetOf(nic) };
  if (nic?.port || !isMadeByNova(port)) return { ...common, id: port.id };
  return {
    ...common,
    network: await referenceFor(host, networks, port.network_id),
    groups: await referencesTo(host, securityGroups, port.security_groups),
    settings: { port_security_enabled, allowed_address_pairs },
    floating: (await floatingIpsOf(host, port)).flatMap(({ id }) => (isBoundByManifest(host, id) ? [] : id)),
  };
}

/** Adds the ports that it has now to those that an interrupted keep or restore has noted. */
export async function formerPorts(context: OnServer, held: readonly Held[]): Promise<FormerPort[]> {
  const noted = context.object.notes.ports ?? [];
  const isNoted = ({ port, nic }: Held) =>
    noted.some(({ mac, target }) => mac === port.mac_address || (!!nic?.port && target === targetOf(nic)));
  return [
    ...noted,
    ...(await Promise.all(held.filter((one) => !isNoted(one)).map((one) => describePort(context, one)))),
  ];
}

/** For `state recover`: one key for each declared interface, with "MAC TARGET ADDRESS...". */
export function portMetadata(all: readonly FormerPort[]): Record<string, string> {
  const line = ({ mac, target = '', addresses }: FormerPort) =>
    `${[mac, encodeURIComponent(target), ...addresses].join(' ')} `.slice(0, LONGEST_VALUE).replace(/ \S*$/, '');
  return Object.fromEntries(all.filter(({ target }) => target).map((one, at) => [`${PORT_KEY}${at}`, line(one)]));
}

export function portsInMetadata({ metadata }: Server): FormerPort[] {
  const keys = Object.keys(metadata).filter((key) => key.startsWith(PORT_KEY));
  return keys
    .sort((a, b) => a.localeCompare(b, 'en', { numeric: true }))
    .map((key) => {
      const [mac = '', target = '', ...addresses] = metadata[key]?.split(' ') ?? [];
      return { mac, target: decode(target), addresses };
    });
}

export async function giveUpPorts(context: OnServer, held: readonly Held[]): Promise<void> {
  const leaving = held.filter(({ stays }) => !stays);
  await detachPorts(
    context,
    context.id,
    new Map(leaving.map(({ nic, port }) => [nic ?? { name: port.mac_address }, port])),
  );
  for (const { port } of held.filter(({ stays, port }) => stays && port.security_groups.length > 0))
    await context.step(`security groups of ${port.mac_address}`, () =>
      put(context, ports, port.id, { security_groups: [] }),
    );
}

/** Finds the object by its id, or else the one that has been made again under its name. */
async function findAgain(host: Host, collection: Collection<Item>, { $to, name }: Reference): Promise<string[]> {
  if (await get(host, collection, $to)) return [$to];
  const named = name ? await findByNameOrId(host, collection, name) : [];
  return named.length === 1 ? named.map(({ id }) => id) : [];
}

/** Undefined stands for the default group. */
async function groupsFor(context: OnServer, { groups, settings }: FormerPort, nic?: Interface) {
  const { security_groups: written } = context.spec;
  if (settings?.port_security_enabled === false) return undefined;
  if (nic && written) return idsOf(context, securityGroups, written);
  return groups && (await Promise.all(groups.map((group) => findAgain(context, securityGroups, group)))).flat();
}

async function remake(context: OnServer, network_id: string, former: FormerPort, nic?: Interface): Promise<void> {
  const { id, object } = context;
  // A port without a name looks like one of Nova's, but outlives a detach if somebody else made it.
  const left = (await list(context, ports, { network_id, mac_address: former.mac })).find((port) => !port.device_id);
  if (left) return attachInterface(context, id, nic ?? { name: former.mac }, { port_id: left.id });
  const written = nic?.address ? [{ address: nic.address }] : undefined;
  const fields = {
    ...{ network_id, description: remadeFor(id), security_groups: await groupsFor(context, former, nic) },
    fixed_ips: written?.map(({ address }) => ({ ip_address: address })),
  };
  let port_id = '';
  await context.note({ remadePortsOf: id });
  await context.step(`make port ${former.mac}`, async () => {
    port_id = await remakePort(context, fields, former, written);
    for (const floating of former.floating ?? [])
      if ((await get(context, floatingIps, floating))?.port_id === null)
        await unless([400, 404, 409], put(context, floatingIps, floating, { port_id }));
  });
  await attachInterface(context, id, nic ?? { name: former.mac }, { port_id });
  const { mac_address, fixed_ips } = await fetchExisting(context, ports, port_id);
  const now = [mac_address, ...fixed_ips.map(({ ip_address }) => standardAddress(ip_address))];
  const lost = [former.mac, ...(written ? [] : former.addresses)].filter((one) => !now.includes(one));
  if (lost.length > 0)
    context.notice(`${object.mark.address} could not have ${lost.join(', ')} again. It has ${now.join(', ')}.`);
}

async function reattach(context: OnServer, former: FormerPort): Promise<void> {
  const { id, mac, network } = former;
  const [networkId] = network ? await findAgain(context, networks, network) : [];
  if (networkId) return remake(context, networkId, former);
  if (id && (await get(context, ports, id))?.device_id === '')
    return attachInterface(context, context.id, { name: mac }, { port_id: id });
  const why = id ? 'its port has gone or is in use' : 'its network has gone';
  context.notice(
    `${context.object.mark.address} comes back without the interface ${mac} that was added by hand: ${why}.`,
  );
}

/** Attaches the interfaces in the manifest's order, since a guest names them by their order. */
export async function takePortsBack(context: OnServer, all: readonly FormerPort[]): Promise<void> {
  const { id, spec } = context;
  await deleteLoosePorts(context);
  const held = await portsOf(context, id);
  const portOf = (former: FormerPort) => held.find(({ mac_address }) => mac_address === former.mac);
  const missing = all.filter((former) => !portOf(former));
  const pairs = await pairInterfaces(context, spec.interfaces, held);
  const formerOf = pairBy(
    (nic) => nic,
    spec.interfaces.filter((nic) => nic.network && !pairs.has(nic)),
    missing.filter((former) => former.target && !former.id),
    [
      (nic, { target, addresses }) => target === targetOf(nic) && addresses.includes(nic.address ?? ''),
      (nic, { target }) => target === targetOf(nic),
      (nic, { network }) => !!network?.name && network.name === (nic.network?.name ?? nic.network?.$to),
    ],
  );
  for (const [at, nic] of spec.interfaces.entries()) {
    const former = formerOf.get(nic);
    if (former && nic.network) await remake(context, await idOf(context, networks, nic.network), former, nic);
    else if (!pairs.has(nic))
      await attachMissing(context, id, { ...spec, interfaces: spec.interfaces.slice(0, at + 1) });
  }
  for (const former of missing.filter(({ target }) => !target)) await reattach(context, former);
  // A port that stayed on the server has left its security groups.
  for (const former of all) {
    const port = portOf(former);
    if (!port || former.id || port.security_groups.length > 0 || port.port_security_enabled === false) continue;
    const nic = [...pairs].find(([, paired]) => paired === port)?.[0];
    const security_groups =
      (await groupsFor(context, former, nic)) ?? (await idsOf(context, securityGroups, [referenceTo('default')]));
    await context.step(`security groups of ${former.mac}`, () => put(context, ports, port.id, { security_groups }));
  }
}
