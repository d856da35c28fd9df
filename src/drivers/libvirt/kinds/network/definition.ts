/** Converts between the spec of a network and its XML. */

import type { Mark } from '../../../../sdk/index.ts';
import { shortToken } from '../../../../sdk/index.ts';
import { formatAddress, formatSubnet, inSubnet, type Subnet, standardAddress } from '../../../../util/cidr.ts';
import { groupBy } from '../../../../util/json.ts';
import { attributeAt, type Element, element, find, findAll } from '../../../../util/xml.ts';
import type { Host } from '../shared/lookup.ts';
import { writeMark } from '../shared/mark.ts';
import { addIfMissing, assign, drop, findOrAdd, put, type Touched } from '../shared/xml/edit.ts';
import { withPatch } from '../shared/xml/patch.ts';
import type { NetworkSpec } from './schema.ts';
import { hostAddressIn, LARGEST_RANGE, servedSubnets, subnetOf, subnetsOf } from './subnets.ts';

const DNSMASQ_NAMESPACE = 'http://libvirt.org/schemas/network/dnsmasq/1.0';

export const ipOf = ({ attributes }: Element) => standardAddress(attributes.ip ?? '') ?? '';

function subnetText(ip: Element): string | undefined {
  const subnet = subnetOf(ip);
  return subnet && formatSubnet(subnet);
}

/** Named after the token, since libvirt can give the same virbrN to parallel defines. 48 bits are enough. */
export const defaultBridge = ({ token }: Mark) => `vm-${shortToken(token)}`;

function writeForward(xml: Element, spec: NetworkSpec, touched: Touched): void {
  const { mode, forward_device } = spec;
  if (mode === 'isolated' && touched('mode')) put(xml, 'forward', undefined);
  if (mode === 'isolated') return;
  const forward = findOrAdd(xml, 'forward');
  if (touched('mode')) assign(forward, { mode });
  if (touched('mode') && mode !== 'nat') put(forward, 'nat', undefined);
  if (touched('forward_device') || (touched('mode') && mode === 'open')) {
    assign(forward, { dev: forward_device });
    // libvirt repeats the device as a child.
    put(forward, 'interface', undefined);
  }
  const isNew = (subnet: Subnet) => touched('mode') || !addressesIn(xml).includes(formatSubnet(subnet));
  if (mode === 'nat' && subnetsOf(spec).some((subnet) => subnet.family === 6 && isNew(subnet)))
    assign(findOrAdd(forward, 'nat'), { ipv6: 'yes' });
}

function writeBridge(xml: Element, { mode, bridge, mtu }: NetworkSpec, mark: Mark, touched: Touched): void {
  if (mode !== 'bridge') addIfMissing(xml, element('bridge', { name: defaultBridge(mark), stp: 'off', delay: 0 }));
  if (bridge !== undefined) assign(findOrAdd(xml, 'bridge'), { name: bridge });
  if (touched('mtu')) put(xml, 'mtu', mtu !== undefined && element('mtu', { size: mtu }));
}

/** A lease time that was set by hand carries over from the `present` ranges. */
export function rangesFor(
  subnet: Subnet,
  { dhcp_ranges = [] }: Pick<NetworkSpec, 'dhcp_ranges'>,
  present: readonly Element[],
): Element[] {
  const { family, first, last } = subnet;
  const given = dhcp_ranges.filter(({ start }) => inSubnet(subnet, start));
  const end = last - 1n < first + LARGEST_RANGE ? last - 1n : first + LARGEST_RANGE;
  const rest = { start: formatAddress(family, first + 2n), end: formatAddress(family, end) };
  return (given.length > 0 ? given : [rest]).map((range, at) =>
    element('range', range, (present[at] ?? present[0])?.children),
  );
}

/** Removes no subnet: dropping one replaces the network, so any other was added by hand. */
function writeSubnets(xml: Element, spec: NetworkSpec, touched: Touched): void {
  const served = servedSubnets(spec).map(formatSubnet);
  for (const subnet of subnetsOf(spec)) {
    const kept = findAll(xml, 'ip').find((ip) => subnetText(ip) === formatSubnet(subnet));
    const ip = kept ?? element('ip', { family: `ipv${subnet.family}`, prefix: subnet.prefix });
    if (!kept) xml.children.push(ip);
    if (!kept || touched('host_addresses')) assign(ip, { address: hostAddressIn(subnet, spec.host_addresses) });
    const dhcp = findOrAdd(ip, 'dhcp');
    if (!kept || touched('dhcp') || touched('dhcp_ranges')) {
      const serves = spec.dhcp && served.includes(formatSubnet(subnet));
      put(dhcp, 'range', serves && rangesFor(subnet, spec, findAll(dhcp, 'range')));
    }
    const wanted = (spec.reservations ?? []).filter(({ ip: address }) => inSubnet(subnet, address));
    const isDropped = (address: string) =>
      touched('reservations', address) && !wanted.some((one) => one.ip === address);
    drop(dhcp, (host) => host.name === 'host' && isDropped(ipOf(host)));
    for (const { ip: address, mac, hostname } of wanted) {
      const host = findAll(dhcp, 'host').find((one) => ipOf(one) === address);
      if (!host) dhcp.children.push(element('host', { mac, name: hostname, ip: address }));
      if (host && touched('reservations', address, 'mac')) assign(host, { mac });
      if (host && touched('reservations', address, 'hostname')) assign(host, { name: hostname });
    }
    if (dhcp.children.length === 0) put(ip, 'dhcp', undefined);
  }
}

function writeNames(xml: Element, spec: NetworkSpec, touched: Touched): void {
  if (touched('domain') || touched('local_only')) {
    const attributes = {
      ...find(xml, 'domain')?.attributes,
      name: spec.domain,
      localOnly: spec.local_only ? 'yes' : undefined,
    };
    put(xml, 'domain', spec.domain !== undefined && element('domain', attributes));
  }
  const dns = findOrAdd(xml, 'dns');
  if (touched('dns')) assign(dns, { enable: spec.dns === false ? 'no' : undefined });
  if (touched('dns_forwarders'))
    put(
      dns,
      'forwarder',
      spec.dns_forwarders?.map(({ address, domain }) => element('forwarder', { domain, addr: address })),
    );
  drop(dns, (host) => host.name === 'host' && touched('dns_hosts', ipOf(host)));
  for (const { ip, names } of spec.dns_hosts ?? [])
    addIfMissing(
      dns,
      element(
        'host',
        { ip },
        names.map((name) => element('hostname', {}, name)),
      ),
      (host) => ipOf(host) === ip,
    );
  if (dns.children.length === 0 && Object.keys(dns.attributes).length === 0) put(xml, 'dns', undefined);
  if (!touched('dnsmasq_options')) return;
  const options = (spec.dnsmasq_options ?? []).map((value) => element('dnsmasq:option', { value }));
  assign(xml, { 'xmlns:dnsmasq': options.length > 0 ? DNSMASQ_NAMESPACE : undefined });
  put(xml, 'dnsmasq:options', options.length > 0 && element('dnsmasq:options', {}, options));
}

export function newDefinition({ name }: NetworkSpec, { token }: Mark): Element {
  return element('network', {}, element('name', {}, name), element('uuid', {}, token));
}

/** Writes the touched fields into a definition, new or read from the host. The rest of it is kept. */
export async function writeSpec(
  host: Host,
  xml: Element,
  spec: NetworkSpec,
  mark: Mark,
  touched: Touched,
): Promise<Element> {
  await withPatch(xml, writeMark(xml, mark), spec.xml_patch ?? [], host.notice, () => {
    writeForward(xml, spec, touched);
    writeBridge(xml, spec, mark, touched);
    writeSubnets(xml, spec, touched);
    writeNames(xml, spec, touched);
  });
  return xml;
}

export function addressesIn(xml: Element): string[] {
  return [...new Set(findAll(xml, 'ip').flatMap((ip) => subnetText(ip) ?? []))];
}

/** The `<ip>` elements that the specs describe. A subnet that was added by hand does not count, unless one of theirs is gone. */
export function describedSubnets(xml: Element, specs: readonly NetworkSpec[]): Element[] {
  const present = addressesIn(xml);
  const isIntact = specs[0]?.addresses.every((subnet) => present.includes(subnet));
  return present
    .filter((subnet) => !isIntact || specs.some(({ addresses }) => addresses.includes(subnet)))
    .flatMap((subnet) => findAll(xml, 'ip').find((ip) => subnetText(ip) === subnet) ?? []);
}

/** `specs` are those that may have been applied, the last finished one first. */
export function valuesIn(
  xml: Element,
  specs: readonly NetworkSpec[],
): { [K in keyof NetworkSpec]?: NetworkSpec[K] | null } {
  const [applied] = specs;
  const forward = find(xml, 'forward');
  const ips = describedSubnets(xml, specs);
  const addresses = ips.flatMap((ip) => subnetText(ip) ?? []);
  const spelled = (address = '') => standardAddress(address) ?? address;
  const ranges = ips
    .flatMap((ip) => findAll(ip, 'dhcp/range'))
    .map(({ attributes }) => ({
      start: spelled(attributes.start),
      end: spelled(attributes.end),
    }));
  // Leave out the default range of an address family for which the manifest gives none. It would show as drift.
  const isGiven = ({ start }: { start: string }) =>
    !applied?.dhcp_ranges || applied.dhcp_ranges.some((range) => range.start.includes(':') === start.includes(':'));
  return {
    mode: (forward ? (forward.attributes.mode ?? 'nat') : 'isolated') as NetworkSpec['mode'],
    bridge: attributeAt(xml, 'bridge', 'name') ?? null,
    forward_device: forward?.attributes.dev ?? null,
    addresses,
    host_addresses: ips.flatMap((ip) => {
      const [subnet, address] = [subnetOf(ip), spelled(ip.attributes.address)];
      const isWritten = specs.some(({ host_addresses }) => host_addresses?.includes(address));
      return subnet && (isWritten || address !== hostAddressIn(subnet)) ? address : [];
    }),
    mtu: Number(attributeAt(xml, 'mtu', 'size')) || null,
    dhcp: addresses.length === 0 ? undefined : ranges.length > 0,
    dhcp_ranges: ranges.filter(isGiven),
    reservations: findAll(xml, 'ip/dhcp/host').map((host) => ({
      ip: ipOf(host),
      mac: host.attributes.mac?.toLowerCase(),
      hostname: host.attributes.name,
    })),
    dns: attributeAt(xml, 'dns', 'enable') !== 'no',
    domain: attributeAt(xml, 'domain', 'name') ?? null,
    local_only: attributeAt(xml, 'domain', 'localOnly') === 'yes',
    dns_hosts: [...groupBy(findAll(xml, 'dns/host'), ipOf)].map(([ip, hosts]) => ({
      ip,
      names: hosts.flatMap((host) => findAll(host, 'hostname')).map(({ text }) => text),
    })),
    dns_forwarders: findAll(xml, 'dns/forwarder').map(({ attributes: { addr, domain } }) => ({
      address: addr && spelled(addr),
      domain,
    })),
    dnsmasq_options: findAll(xml, 'dnsmasq:options/dnsmasq:option').map(({ attributes }) => attributes.value ?? ''),
  };
}
