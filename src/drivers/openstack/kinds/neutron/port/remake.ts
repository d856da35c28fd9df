/** Makes a port again as it was on a server that is now in the trash, whose guest may know its interfaces by their MACs. */
import { type Reference, referenceTo } from '../../../../../sdk/index.ts';
import { inSubnet, parseSubnet, standardAddress } from '../../../../../util/cidr.ts';
import { type Host, list, post } from '../../../api/collection.ts';
import { unless } from '../../../api/errors.ts';
import { isAutomatic, ports, type Subnet, subnets } from '../collections.ts';
import { portsOn } from '../devices.ts';
import { type FixedIp, requestedAddresses } from './addresses.ts';

/** A port that a server gave up when it was kept. After `state recover`, only the first three fields are known. */
export type FormerPort = {
  readonly mac: string;
  readonly addresses: string[];
  /** The port or network that its interface names, by its address or as written. Unset if it was added by hand. */
  readonly target?: string;
  readonly network?: Reference;
  /** Set unless Nova made it. Such a port is only detached. */
  readonly id?: string;
  readonly groups?: Reference[];
  /** Further fields of the create call. */
  readonly settings?: {
    readonly port_security_enabled?: boolean;
    readonly allowed_address_pairs?: { ip_address: string; mac_address: string }[];
  };
  /** The ids of the floating IPs that were bound to it by hand. */
  readonly floating?: string[];
};

/** What a kept server last knew of the declared port at this address. */
export function formerPortAt(host: Host, address: string): FormerPort | undefined {
  return host
    .recorded()
    .flatMap(({ kept, kind, notes }) => (kept && kind === 'openstack.server' && (notes.ports as FormerPort[])) || [])
    .findLast(({ target }) => target === address);
}

function covers({ cidr }: Subnet, address: string): boolean {
  const range = parseSubnet(cidr);
  return !!range && inSubnet(range, address);
}

/** Returns the `fixed_ips` of a request that has each former address that is free, and that `written` allows. */
async function formerAddresses(host: Host, networkId: string, { addresses }: FormerPort, written?: FixedIp[]) {
  const [all, held] = await Promise.all([list(host, subnets, { network_id: networkId }), portsOn(host, networkId)]);
  const taken = held.flatMap(({ fixed_ips }) => fixed_ips.map(({ ip_address }) => standardAddress(ip_address)));
  const located = addresses
    .map((address) => ({ address, found: all.find((one) => covers(one, address)) }))
    .filter(({ found }) => !isAutomatic(found));
  const placed = located.flatMap(({ address, found }) =>
    found ? { address, subnet: referenceTo(found.id, found.name) } : [],
  );
  // If one of its subnets has gone, the cloud chooses all of its addresses, so that it lacks none.
  const isPlaced = placed.length > 0 && placed.length === located.length;
  const entries = written ?? (isPlaced ? placed.map(({ subnet }) => ({ subnet })) : undefined);
  const free = placed.filter(({ address }) => !taken.includes(address));
  return entries && requestedAddresses(host, entries, free);
}

/** Creates a port with `fields`, and with as much of `former` as Neutron allows. Returns its id. */
export async function remakePort(
  host: Host,
  fields: { readonly network_id: string; readonly mac_address?: string },
  former: FormerPort,
  written?: FixedIp[],
): Promise<string> {
  const mac = { mac_address: fields.mac_address ?? former.mac };
  const addresses = { fixed_ips: await formerAddresses(host, fields.network_id, former, written) };
  for (const wish of [{ ...mac, ...addresses, ...former.settings }, { ...mac, ...addresses }, mac, addresses]) {
    const id = await unless([400, 403, 409], post(host, ports, { ...fields, ...wish }));
    if (id) return id;
  }
  return post(host, ports, fields);
}
