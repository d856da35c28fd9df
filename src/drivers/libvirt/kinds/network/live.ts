/** Applies a changed definition to a running network, and to the guests on it. */

import { standardAddress } from '../../../../util/cidr.ts';
import { attributeAt, type Element, element, findAll, serialise } from '../../../../util/xml.ts';
import { ensure } from '../../api/rpc/errors.ts';
import { domains, type NetworkHandle } from '../../api/rpc/procedures.ts';
import { LIVE } from '../domain/hotplug.ts';
import { isActive } from '../domain/power.ts';
import { linkOf, macOf } from '../domain/xml/identity.ts';
import type { Host } from '../shared/lookup.ts';
import { domainsOn } from '../shared/usage.ts';
import { assign, put, type Touched } from '../shared/xml/edit.ts';
import { ipOf } from './definition.ts';
import { changeEntry, type Entry, readLiveNetwork, readNetwork, reservationsIn, SCOPE, SECTION } from './entries.ts';

export const LIVE_FIELDS = ['dhcp_ranges', 'reservations', 'dns_hosts'];

function changingEntries(network: Element, touched: Touched): Entry[] {
  const ranges = findAll(network, 'ip').flatMap((subnet, parent) =>
    findAll(subnet, 'dhcp/range').map((xml) => ({ section: SECTION.range, parent, xml })),
  );
  const hosts = findAll(network, 'dns/host').map((xml) => ({ section: SECTION.dnsHost, parent: -1, xml }));
  return [
    ...(touched('dhcp_ranges') ? ranges : []),
    ...reservationsIn(network).filter(({ xml }) => touched('reservations', ipOf(xml))),
    ...hosts.filter(({ xml }) => touched('dns_hosts', ipOf(xml))),
  ];
}

function entryKey({ section, xml }: Entry): string {
  const attributes = Object.entries(xml.attributes).map(([key, value]) => [key, standardAddress(value) ?? value]);
  return JSON.stringify([section, attributes.sort(), xml.children.map(({ text }) => text)]);
}

export async function changeEntries(host: Host, network: NetworkHandle, touched: Touched): Promise<void> {
  const wanted = changingEntries(await readNetwork(host, network), touched);
  const present = changingEntries(await readLiveNetwork(host, network), touched);
  const missingFrom = (others: Entry[]) => (entry: Entry) =>
    !others.some((other) => entryKey(other) === entryKey(entry));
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
