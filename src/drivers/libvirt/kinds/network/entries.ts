/** The entries that libvirt can change in a running network: DHCP ranges, reservations and DNS hosts. */
import type { LockRequest } from '../../../../sdk/index.ts';
import { type Element, findAll, serialise } from '../../../../util/xml.ts';
import { connection, type NetworkHandle, networks } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';

export const SECTION = { reservation: 4, range: 5, portGroup: 9, dnsHost: 10, dnsTxt: 11, dnsSrv: 12 } as const;
export const SCOPE = { live: 1, stored: 2 } as const;
const COMMAND = { remove: 2, add: 3 } as const;
export const LIST_ACTIVE = 2;
const INACTIVE_XML = 1;
const UPDATE_HAS_CORRECT_ORDER = 16;

export interface Entry {
  readonly section: number;
  /** The index of the subnet that it belongs to, or -1. */
  readonly parent: number;
  readonly xml: Element;
}

/** Hold this lock from reading a definition to writing it, because domains also edit it for their reservations. */
export function networkLock({ uuid }: NetworkHandle): LockRequest[] {
  return [{ name: `libvirt network ${uuid}`, mode: 'exclusive' }];
}

export function readNetwork(host: Host, network: NetworkHandle): Promise<Element> {
  return host.once(`network ${network.uuid}`, () => host.client.xml(networks.xml, { network, flags: INACTIVE_XML }));
}

/** For a stopped network, this is its stored definition. */
export function readLiveNetwork(host: Host, network: NetworkHandle): Promise<Element> {
  return host.once(`live network ${network.uuid}`, () => host.client.xml(networks.xml, { network, flags: 0 }));
}

export async function isNetworkActive({ client }: Host, network: NetworkHandle): Promise<boolean> {
  return (await client.call(networks.isActive, network)) === 1;
}

export async function changeEntry(
  { client }: Host,
  network: NetworkHandle,
  action: keyof typeof COMMAND,
  { section, parent, xml }: Entry,
  flags: number,
): Promise<void> {
  const command = COMMAND[action];
  // Daemons before 7.2 swap the `command` and `section` arguments.
  const inOrder = await client.call(connection.supports, UPDATE_HAS_CORRECT_ORDER);
  const order = inOrder ? { command, section } : { command: section, section: command };
  await client.call(networks.update, { network, ...order, parent, xml: serialise(xml), flags });
}

export function reservationsIn(network: Element): Entry[] {
  return findAll(network, 'ip').flatMap((subnet, parent) =>
    findAll(subnet, 'dhcp/host').map((xml) => ({ section: SECTION.reservation, parent, xml })),
  );
}
