/** The entries and settings of a network that its manifest does not describe. */
import type { Extra, Tracked } from '../../../../sdk/index.ts';
import { inSubnet, standardAddress } from '../../../../util/cidr.ts';
import type { Element } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import type { DomainNotes } from '../domain/contexts.ts';
import type { Host } from '../shared/lookup.ts';
import { describeSetting, type Expected, type Finding, undescribed } from '../shared/xml/undescribed.ts';
import { describedSubnets, ipOf, rangesFor } from './definition.ts';
import { readLiveNetwork, readNetwork } from './entries.ts';
import type { NetworkSpec } from './schema.ts';
import { hostAddressIn, subnetOf } from './subnets.ts';
import type { NetworkNotes } from './update.ts';

/** The MACs for which this state's domains have made reservations on a network. */
function reservedMacs(host: Host, name: string): Set<string> {
  const reservations = host
    .recorded()
    .flatMap(({ kind, notes }) => (kind === 'libvirt.domain' && (notes as DomainNotes).reservations) || []);
  return new Set(reservations.flatMap(({ network, mac }) => (network === name ? mac : [])));
}

function expectedNetwork(xml: Element, specs: readonly NetworkSpec[], macs: ReadonlySet<string>): Expected {
  const sets = (field: keyof NetworkSpec) => specs.some((spec) => spec[field] !== undefined);
  const lists = (field: 'reservations' | 'dns_hosts', entry: Element) =>
    specs.some((spec) => spec[field]?.some(({ ip }) => ip === ipOf(entry)));
  const subnets = describedSubnets(xml, specs);
  const expectedSubnet = (ip: Element): Expected | undefined => {
    const subnet = subnets.includes(ip) && subnetOf(ip);
    if (!subnet) return undefined;
    const usual = rangesFor(subnet, {}, [])[0]?.attributes;
    const isUsual = ({ attributes: { start = '', end = '' } }: Element) =>
      standardAddress(start) === usual?.start && standardAddress(end) === usual?.end;
    const hasRanges = specs.some(({ dhcp_ranges }) => dhcp_ranges?.some(({ start }) => inSubnet(subnet, start)));
    return {
      '@address': sets('host_addresses') || standardAddress(ip.attributes.address ?? '') === hostAddressIn(subnet),
      dhcp: {
        range: (range) => (hasRanges || isUsual(range)) && {},
        host: (entry) => (lists('reservations', entry) || macs.has(entry.attributes.mac ?? '')) && {},
      },
    };
  };
  return {
    name: true,
    uuid: true,
    metadata: { 'vmctl:mark': true },
    bridge: { '@zone': false, '@macTableManager': false },
    mac: true,
    mtu: sets('mtu'),
    domain: sets('domain'),
    forward: {
      interface: (_, at) => at === 0 && sets('forward_device'),
      // A running network shows the default ports.
      nat: { port: ({ attributes }) => attributes.start === '1024' && attributes.end === '65535' },
    },
    dns: { '@enable': sets('dns'), forwarder: sets('dns_forwarders'), host: (entry) => lists('dns_hosts', entry) },
    ip: expectedSubnet,
    'dnsmasq:options': sets('dnsmasq_options'),
  };
}

function describeFinding(finding: Finding): string {
  const path = finding.trail.map(({ name }) => name).join('/');
  const { ip, address, name } = (!finding.attribute && finding.trail.at(-1)?.attributes) || {};
  if (path === 'ip/dhcp/host') return `DHCP reservation for ${ip ?? name}`;
  if (path === 'dns/host') return `DNS record for ${ip}`;
  return path === 'ip' && address ? `subnet of ${address}` : describeSetting(finding);
}

export async function addedByHand(
  host: Host,
  object: Tracked<NetworkSpec, NetworkNotes>,
  uuid: string,
): Promise<Extra[]> {
  const { spec, formerSpecs } = object;
  const handle = { name: spec.name, uuid };
  // `virsh net-update` changes only the running network, unless it is told otherwise.
  const both = await unlessMissing(Promise.all([readNetwork(host, handle), readLiveNetwork(host, handle)]));
  const macs = reservedMacs(host, spec.name);
  const patch = formerSpecs.flatMap(({ xml_patch = [] }) => xml_patch);
  const findings = (both ?? []).flatMap((xml) => undescribed(xml, expectedNetwork(xml, formerSpecs, macs), patch));
  return [...new Set(findings.map(describeFinding))].map((what) => ({ what }));
}
