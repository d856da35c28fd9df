/** Converts between the spec of a network and its XML. */

import type { Mark } from '../../../../sdk/index.ts';
import { shortToken } from '../../../../sdk/index.ts';
import { formatAddress, formatSubnet, inSubnet, type Subnet, standardAddress } from '../../../../util/cidr.ts';
import { attributeAt, type Element, element, find, findAll } from '../../../../util/xml.ts';
import type { Host } from '../shared/lookup.ts';
import { writeMark } from '../shared/mark.ts';
import { addIfMissing, assign, drop, findOrAdd, put, type Touched } from '../shared/xml/edit.ts';
import { withPatch } from '../shared/xml/patch.ts';
import type { NetworkSpec } from './schema.ts';
import { LARGEST_RANGE, servedSubnets, subnetOf, subnetsOf } from './subnets.ts';

const DNSMASQ_NAMESPACE = 'http://libvirt.org/schemas/network/dnsmasq/1.0';

export const ipOf = ({ attributes }: Element) => standardAddress(attributes.ip ?? '') ?? '';

function subnetText(ip: Element): string | undefined {
  const subnet = subnetOf(ip);
  return subnet && formatSubnet(subnet);
}

function writeLink(xml: Element, spec: NetworkSpec, { token }: Mark, touched: Touched): void {
  const { mode, forward_device, mtu } = spec;
  if (touched('mode') || touched('forward_device'))
    put(xml, 'forward', mode !== 'isolated' && element('forward', { mode, dev: forward_device }));
  if (mode === 'nat' && (touched('mode') || touched('forward_device') || touched('addresses'))) {
    if (subnetsOf(spec).some(({ family }) => family === 6)) assign(findOrAdd(xml, 'forward/nat'), { ipv6: 'yes' });
  }
  // Name the bridge after the token, since libvirt can give the same virbrN to parallel defines. 48 bits are enough.
  addIfMissing(
    xml,
    element('bridge', mode === 'bridge' ? {} : { name: `vm-${shortToken(token)}`, stp: 'off', delay: 0 }),
  );
  if (spec.bridge !== undefined) assign(findOrAdd(xml, 'bridge'), { name: spec.bridge });
  if (touched('mtu')) put(xml, 'mtu', mtu !== undefined && element('mtu', { size: mtu }));
}

function rangesFor(subnet: Subnet, { dhcp_ranges = [] }: NetworkSpec): Element[] {
  const { family, first, last } = subnet;
  const given = dhcp_ranges.filter(({ start }) => inSubnet(subnet, start));
  const end = last - 1n < first + LARGEST_RANGE ? last - 1n : first + LARGEST_RANGE;
  const rest = { start: formatAddress(family, first + 2n), end: formatAddress(family, end) };
  return (given.length > 0 ? given : [rest]).map((range) => element('range', range));
}

function writeSubnets(xml: Element, spec: NetworkSpec, touched: Touched): void {
  const served = servedSubnets(spec).map(formatSubnet);
  const ips = subnetsOf(spec).map((subnet) => {
    const { family, first, prefix } = subnet;
    const kept = findAll(xml, 'ip').find((ip) => subnetText(ip) === formatSubnet(subnet));
    const ip = kept ?? element('ip', { family: `ipv${family}`, address: formatAddress(family, first + 1n), prefix });
    const dhcp = findOrAdd(ip, 'dhcp');
    if (!kept || touched('dhcp') || touched('dhcp_ranges'))
      put(dhcp, 'range', spec.dhcp && served.includes(formatSubnet(subnet)) && rangesFor(subnet, spec));
    drop(dhcp, (host) => host.name === 'host' && touched('reservations', ipOf(host)));
    for (const { ip: address, mac, hostname } of spec.reservations ?? [])
      if (inSubnet(subnet, address))
        addIfMissing(dhcp, element('host', { mac, name: hostname, ip: address }), (host) => ipOf(host) === address);
    if (dhcp.children.length === 0) put(ip, 'dhcp', undefined);
    return ip;
  });
  put(xml, 'ip', ips);
}

function writeNames(xml: Element, spec: NetworkSpec, touched: Touched): void {
  if (touched('domain') || touched('local_only')) {
    const attributes = { name: spec.domain, localOnly: spec.local_only ? 'yes' : undefined };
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
    writeLink(xml, spec, mark, touched);
    writeSubnets(xml, spec, touched);
    writeNames(xml, spec, touched);
  });
  return xml;
}

export function addressesIn(xml: Element): string[] {
  return findAll(xml, 'ip').flatMap((ip) => subnetText(ip) ?? []);
}

export function valuesIn(xml: Element, applied?: NetworkSpec): { [K in keyof NetworkSpec]?: NetworkSpec[K] | null } {
  const forward = find(xml, 'forward');
  const addresses = addressesIn(xml);
  const spelled = (address = '') => standardAddress(address) ?? address;
  const ranges = findAll(xml, 'ip/dhcp/range').map(({ attributes }) => ({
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
    dns_hosts: findAll(xml, 'dns/host').map((host) => ({
      ip: ipOf(host),
      names: findAll(host, 'hostname').map(({ text }) => text),
    })),
    dns_forwarders: findAll(xml, 'dns/forwarder').map(({ attributes: { addr, domain } }) => ({
      address: addr && spelled(addr),
      domain,
    })),
    dnsmasq_options: findAll(xml, 'dnsmasq:options/dnsmasq:option').map(({ attributes }) => attributes.value ?? ''),
  };
}
