import { type AddressSource, nameOf, type SeenAddress } from '../../../../sdk/index.ts';
import { addressesOn, familyOf } from '../../../../toolkit/machine/addresses.ts';
import { Evidence } from '../../../../toolkit/machine/evidence.ts';
import { groupBy } from '../../../../util/json.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { CODE, hasCode, LibvirtError, unlessRefused } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains, networks } from '../../api/rpc/procedures.ts';
import { findByNameOrUuid, type Host } from '../shared/lookup.ts';
import type { TrackedDomain } from './contexts.ts';
import { reservationsOf } from './reservations.ts';
import type { Interface } from './schema.ts';

const SOURCE = { agent: 1, arp: 2 } as const;

async function ask({ client }: Host, domain: DomainHandle, source: number): Promise<SeenAddress[]> {
  const procedure = source === SOURCE.agent ? domains.agentAddresses : domains.addresses;
  const found = await client.call(procedure, { domain, source, flags: 0 });
  const record = source === SOURCE.arp ? 'neighbour' : undefined;
  return found.flatMap(({ mac, addresses }) => addresses.map(({ address }) => ({ mac, address, record })));
}

/** A driver that has no leases, as libvirt's test driver, gives none. Any other refusal is thrown. */
export function leasesOnNetwork(host: Host, name: string) {
  return host.once(`all leases ${name}`, async () => {
    const network = await findByNameOrUuid(host, networks, name);
    const asked = network && host.client.call(networks.leases, { network, mac: undefined, wanted: 1, flags: 0 });
    const leases = asked && (await tolerating((error) => hasCode(error, CODE.unsupported), asked));
    // libvirt lists the lease that was granted last at the end.
    return (leases ?? []).toReversed();
  });
}

/** The networks are asked, because a domain lists its leases without their ends, and only while it runs. */
export async function leasesOf(host: Host, nics: readonly Interface[]): Promise<SeenAddress[]> {
  const leasesOn = (name: string) =>
    host.once(`leases ${name}`, async () => groupBy(await leasesOnNetwork(host, name), ({ mac }) => mac));
  const found = await Promise.all(
    nics.map(async ({ network, mac }) => (network && mac && (await leasesOn(nameOf(network))).get(mac)) || []),
  );
  return found
    .flat()
    .map(({ mac, address, expires }) => ({ mac, address, record: 'lease', expires: expires || undefined }));
}

/**
 * Each start makes a new tap device, which counts from zero. An interface of type `user` has none, and a macvtap also
 * counts the host's own packets.
 */
export async function hasSent(
  { client }: Host,
  domain: DomainHandle,
  nics: readonly Interface[],
  mac: string,
): Promise<boolean | undefined> {
  if (nics.some((nic) => nic.mac === mac && nic.macvtap)) return undefined;
  const traffic = await unlessRefused(client.call(domains.traffic, { domain, mac }));
  return traffic && traffic.txBytes >= 0 ? traffic.txBytes > 0 : undefined;
}

export async function agentAnswers(host: Host, domain: DomainHandle): Promise<boolean> {
  await ask(host, domain, SOURCE.agent);
  return true;
}

/** Rewords the two usual failures, because libvirt's messages do not say what is wrong. */
function explainSource(error: unknown): never {
  if (error instanceof LibvirtError && /agent is not connected/i.test(error.message))
    error.message = 'none runs in the guest. Install qemu-guest-agent in its image';
  if (error instanceof LibvirtError && /wrong nlmsg len/.test(error.message))
    error.message = "this version of libvirt cannot read it from the host's kernel";
  throw error;
}

export function sourcesFor(
  host: Host,
  domain: DomainHandle,
  nics: readonly Interface[],
  agent: boolean,
  object: TrackedDomain | undefined,
): AddressSource[] {
  const brought = object?.notes.brought;
  // Ignore a lease that differs from the interface's fixed `ip`: an old one is listed until it expires.
  const isCurrent = ({ mac, address }: SeenAddress) =>
    nics.every(({ mac: own, ip }) => !ip || own !== mac || ip === address || familyOf(ip) !== familyOf(address));
  const source = (name: string, read: () => Promise<SeenAddress[]>): AddressSource => ({
    name,
    read: async () => (await read().catch(explainSource)).filter(isCurrent),
  });
  return [
    ...(nics.some(({ network }) => network) ? [source('DHCP leases', () => leasesOf(host, nics))] : []),
    ...(agent ? [source('the guest agent', () => ask(host, domain, SOURCE.agent))] : []),
    source("the host's ARP table", () => ask(host, domain, SOURCE.arp)),
    ...(brought ? [source('its former host', async () => [...brought])] : []),
  ];
}

/** Returns the address of each interface, or undefined where none is known. */
export async function currentAddresses(
  host: Host,
  domain: DomainHandle,
  nics: readonly Interface[],
  agent: boolean,
  object: TrackedDomain | undefined,
): Promise<(string | undefined)[]> {
  const evidence = new Evidence({ interfaces: nics, hasSent: (mac) => hasSent(host, domain, nics, mac) }, object);
  const seen: SeenAddress[] = [];
  const found = () => nics.map((nic) => nic.ip ?? addressesOn(nic, seen)[0]);
  for (const source of domain.id === -1 ? [] : sourcesFor(host, domain, nics, agent, object)) {
    if (!found().includes(undefined)) break;
    const shown = await evidence.weigh((await unlessRefused(source.read())) ?? []);
    seen.push(...shown.filter(({ doubt }) => !doubt));
  }
  return found();
}

/** The host cannot confirm a fixed address that has no DHCP reservation, so the manifest is its source. */
export function declaredAddresses(object: TrackedDomain, nics: readonly Interface[]): AddressSource[] {
  const declared = nics.flatMap(({ mac, ip }) =>
    ip && !reservationsOf(object).some((one) => one.mac === mac)
      ? [{ mac, address: ip, record: 'assignment' as const }]
      : [],
  );
  return declared.length > 0 ? [{ name: 'the manifest', read: async () => declared }] : [];
}
