/** How the addresses of a running guest are learned, and how it is waited for. */

import { open } from 'node:fs/promises';
import type { AddressSource, Machine, SeenAddress } from '../../../../sdk/index.ts';
import { addressesOn, familyOf } from '../../../../toolkit/machine/addresses.ts';
import type { JsonObject } from '../../../../util/json.ts';
import type { Host } from '../../api/objects.ts';
import { LibvirtError } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import type { TrackedDomain } from './contexts.ts';
import { powerOf } from './power.ts';
import { reservationsOf, withMacs } from './reservations.ts';
import type { Interface } from './schema.ts';
import { readDefinition } from './xml/definition.ts';
import { recognise } from './xml/identity.ts';
import { interfacesIn } from './xml/interfaces.ts';

const SOURCE = { leases: 0, agent: 1, arp: 2 } as const;
const LOG_TAIL_BYTES = 16_384;

async function ask({ client }: Host, domain: DomainHandle, source: number): Promise<SeenAddress[]> {
  const procedure = source === SOURCE.agent ? domains.agentAddresses : domains.addresses;
  const found = await client.call(procedure, { domain, source, flags: 0 });
  return found.flatMap(({ mac, addresses }) => addresses.map(({ address }) => ({ mac, address })));
}

/** libvirt's own words for the two usual failures do not say what to do. */
function explainSource(error: unknown): never {
  if (error instanceof LibvirtError && /agent is not connected/i.test(error.message))
    error.message = 'none runs in the guest. Install qemu-guest-agent in its image';
  if (error instanceof LibvirtError && /wrong nlmsg len/.test(error.message))
    error.message = "this version of libvirt cannot read it from the host's kernel";
  throw error;
}

function sourcesFor(host: Host, domain: DomainHandle, nics: readonly Interface[], agent: boolean): AddressSource[] {
  // A lease from before the address was fixed lingers until it expires.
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

/** For each interface, its address if one is known. */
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

/** A fixed address that DHCP does not hand out has only the manifest's word for it. */
function declaredAddresses(object: TrackedDomain, nics: readonly Interface[]): AddressSource[] {
  const declared = nics.flatMap(({ mac, ip }) =>
    ip && !reservationsOf(object).some((one) => one.mac === mac) ? [{ mac, address: ip }] : [],
  );
  return declared.length > 0 ? [{ name: 'the manifest', read: async () => declared }] : [];
}

/** libvirt cannot fetch a file, so this finds the log only where vmctl runs on the hypervisor itself. */
async function tailOfLog(path: string): Promise<string> {
  const file = await open(path);
  try {
    const position = Math.max(0, (await file.stat()).size - LOG_TAIL_BYTES);
    const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(LOG_TAIL_BYTES), position });
    return buffer.toString('utf8', 0, bytesRead);
  } finally {
    await file.close();
  }
}

export async function openMachine(host: Host, object: TrackedDomain & { id: string }): Promise<Machine> {
  const { client } = host;
  const { spec } = object;
  const domain = await client.call(domains.byUuid, object.id);
  const xml = await readDefinition(host, domain);
  recognise(xml, spec);
  const interfaces = withMacs(spec, interfacesIn(xml));
  const log = client.tunnel ? undefined : spec.serial_log;
  return {
    power: powerOf(host, domain),
    interfaces,
    sources: [...sourcesFor(host, domain, interfaces, spec.agent !== false), ...declaredAddresses(object, interfaces)],
    agent: () => ask(host, domain, SOURCE.agent).then(() => true),
    tunnel: client.tunnel,
    consoleLog: log === undefined ? undefined : () => tailOfLog(log),
  };
}

/** The guests of a hypervisor that is reached by SSH are reached through it. */
export function jumpHostOf({ uri }: JsonObject): string | undefined {
  return /^\w+\+(?:lib)?ssh2?:\/\/([^/?]+)/.exec(String(uri))?.[1];
}
