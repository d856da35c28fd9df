import type { AddressSource, SeenAddress } from '../../../../sdk/index.ts';
import { addressesOn, familyOf } from '../../../../toolkit/machine/addresses.ts';
import { LibvirtError } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';
import type { TrackedDomain } from './contexts.ts';
import { reservationsOf } from './reservations.ts';
import type { Interface } from './schema.ts';

const SOURCE = { leases: 0, agent: 1, arp: 2 } as const;

async function ask({ client }: Host, domain: DomainHandle, source: number): Promise<SeenAddress[]> {
  const procedure = source === SOURCE.agent ? domains.agentAddresses : domains.addresses;
  const found = await client.call(procedure, { domain, source, flags: 0 });
  return found.flatMap(({ mac, addresses }) => addresses.map(({ address }) => ({ mac, address })));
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
): AddressSource[] {
  // Ignore a lease that differs from the interface's fixed `ip`: an old one is listed until it expires.
  const isCurrent = ({ mac, address }: SeenAddress) =>
    nics.every(({ mac: own, ip }) => !ip || own !== mac || ip === address || familyOf(ip) !== familyOf(address));
  const source = (name: string, number: number): AddressSource => ({
    name,
    read: async () => (await ask(host, domain, number).catch(explainSource)).filter(isCurrent),
  });
  return [
    ...(nics.some(({ network }) => network) ? [source('DHCP leases', SOURCE.leases)] : []),
    ...(agent ? [source('the guest agent', SOURCE.agent)] : []),
    source("the host's ARP table", SOURCE.arp),
  ];
}

/** Returns the address of each interface, or undefined where none is known. */
export async function currentAddresses(
  host: Host,
  domain: DomainHandle,
  nics: readonly Interface[],
  agent: boolean,
): Promise<(string | undefined)[]> {
  const seen: SeenAddress[] = [];
  const found = () => nics.map((nic) => nic.ip ?? addressesOn(nic, seen)[0]);
  for (const source of domain.id === -1 ? [] : sourcesFor(host, domain, nics, agent)) {
    if (!found().includes(undefined)) break;
    try {
      seen.push(...(await source.read()));
    } catch (error) {
      if (!(error instanceof LibvirtError)) throw error;
    }
  }
  return found();
}

/** The host cannot confirm a fixed address that has no DHCP reservation, so the manifest is its source. */
export function declaredAddresses(object: TrackedDomain, nics: readonly Interface[]): AddressSource[] {
  const declared = nics.flatMap(({ mac, ip }) =>
    ip && !reservationsOf(object).some((one) => one.mac === mac) ? [{ mac, address: ip }] : [],
  );
  return declared.length > 0 ? [{ name: 'the manifest', read: async () => declared }] : [];
}
