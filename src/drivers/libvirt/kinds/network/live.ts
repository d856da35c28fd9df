/** Applies a changed definition to a running network, and to the guests on it. */

import { standardAddress } from '../../../../util/cidr.ts';
import { attributeAt, type Element, element, findAll, parseXml, serialise } from '../../../../util/xml.ts';
import { ensure, LibvirtError } from '../../api/rpc/errors.ts';
import { domains, type NetworkHandle } from '../../api/rpc/procedures.ts';
import { LIVE } from '../domain/hotplug.ts';
import { isActive } from '../domain/power.ts';
import { linkOf, macOf } from '../domain/xml/identity.ts';
import type { Host } from '../shared/lookup.ts';
import { domainsOn } from '../shared/usage.ts';
import { assign, EVERYTHING, put, type Touched } from '../shared/xml/edit.ts';
import { ipOf } from './definition.ts';
import { changeEntry, type Entry, readLiveNetwork, readNetwork, reservationsIn, SCOPE, SECTION } from './entries.ts';

export const LIVE_FIELDS = ['dhcp_ranges', 'reservations', 'dns_hosts'];

function changingEntries(network: Element, touched: Touched): Entry[] {
  const ranges = findAll(network, 'ip').flatMap((subnet, parent) =>
    findAll(subnet, 'dhcp/range').map((xml) => ({ section: SECTION.range, parent, xml })),
  );
  const entriesAt = (path: string, section: number) =>
    findAll(network, path).map((xml) => ({ section, parent: -1, xml }));
  const patchOnly = [
    ...entriesAt('dns/txt', SECTION.dnsTxt),
    ...entriesAt('dns/srv', SECTION.dnsSrv),
    ...entriesAt('portgroup', SECTION.portGroup),
  ];
  return [
    ...(touched('dhcp_ranges') ? ranges : []),
    ...reservationsIn(network).filter(({ xml }) => touched('reservations', ipOf(xml))),
    ...entriesAt('dns/host', SECTION.dnsHost).filter(({ xml }) => touched('dns_hosts', ipOf(xml))),
    ...(touched('xml_patch') ? patchOnly : []),
  ];
}

function entryKey({ section, xml }: Entry): string {
  const attributes = Object.entries(xml.attributes).map(([key, value]) => [key, standardAddress(value) ?? value]);
  return JSON.stringify([section, attributes.sort(), xml.children.map(({ text }) => text)]);
}

function missingFrom(others: readonly Entry[]): (entry: Entry) => boolean {
  const keys = new Set(others.map(entryKey));
  return (entry) => !keys.has(entryKey(entry));
}

export type StoredEntry = { readonly section: number; readonly parent: number; readonly xml: string };

/** The entries that `virsh net-update` has added to the running network only, and that this update leaves alone. */
export async function liveOnlyEntries(host: Host, network: NetworkHandle, touched: Touched): Promise<StoredEntry[]> {
  const untouched: Touched = (...path) => !touched(...path) && (path[0] !== 'dhcp_ranges' || !touched('dhcp'));
  const stored = changingEntries(await readNetwork(host, network), untouched);
  const live = changingEntries(await readLiveNetwork(host, network), untouched);
  return live.filter(missingFrom(stored)).map((entry) => ({ ...entry, xml: serialise(entry.xml) }));
}

export async function restoreEntries(
  host: Host,
  network: NetworkHandle,
  entries: readonly StoredEntry[],
): Promise<void> {
  const present = changingEntries(await readLiveNetwork(host, network), EVERYTHING);
  for (const entry of entries.map((one) => ({ ...one, xml: parseXml(one.xml) })).filter(missingFrom(present))) {
    await changeEntry(host, network, 'add', entry, SCOPE.live).catch((error: unknown) => {
      if (!(error instanceof LibvirtError)) throw error;
      host.notice(
        `${network.name} has lost ${serialise(entry.xml)}, which was not in its definition (${error.message}).`,
      );
    });
  }
}

export async function changeEntries(host: Host, network: NetworkHandle, touched: Touched): Promise<void> {
  const wanted = changingEntries(await readNetwork(host, network), touched);
  const present = changingEntries(await readLiveNetwork(host, network), touched);
  for (const entry of present.filter(missingFrom(wanted)))
    await changeEntry(host, network, 'remove', entry, SCOPE.live);
  for (const entry of wanted.filter(missingFrom(present))) await changeEntry(host, network, 'add', entry, SCOPE.live);
}

/**
 * A restarted network has a new bridge, with no guest on it. libvirt attaches a tap device only when its interface
 * changes, so each interface is moved to the plain bridge and back to the network. The guest notices nothing.
 */
export async function reconnectGuests(host: Host, network: NetworkHandle): Promise<void> {
  const xml = await readLiveNetwork(host, network);
  const bridge = attributeAt(xml, 'bridge', 'name');
  if (attributeAt(xml, 'forward', 'mode') === 'bridge') return;
  for (const { domain, stored, live } of await domainsOn(host, network.name)) {
    const joined = findAll(stored, 'devices/interface').filter((nic) => linkOf(nic) === network.name);
    const isHalfWay = (nic: Element) => linkOf(nic) === bridge && joined.some((other) => macOf(other) === macOf(nic));
    for (const nic of findAll(live, 'devices/interface').filter(
      (one) => linkOf(one) === network.name || isHalfWay(one),
    )) {
      for (const [type, source] of [
        ['bridge', { bridge }],
        ['network', { network: network.name }],
      ] as const) {
        assign(nic, { type });
        put(nic, 'source', element('source', source));
        const moving = host.client.call(domains.updateDevice, { domain, xml: serialise(nic), flags: LIVE });
        await ensure(moving, async () => !(await isActive(host, domain)));
      }
    }
  }
}
