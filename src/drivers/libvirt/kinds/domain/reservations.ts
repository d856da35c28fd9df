/**
 * The DHCP reservations for a domain's fixed `ip`s. They live in the network's definition, which other domains share,
 * so each is noted before it is made, and is removed with its domain.
 */

import { nameOf } from '../../../../sdk/index.ts';
import { inSubnet } from '../../../../util/cidr.ts';
import { UserError } from '../../../../util/errors.ts';
import { equal } from '../../../../util/json.ts';
import { type Element, element, find, findAll } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type NetworkHandle, networks } from '../../api/rpc/procedures.ts';
import {
  changeEntry,
  isNetworkActive,
  networkLock,
  readLiveNetwork,
  readNetwork,
  reservationsIn,
  SCOPE,
  SECTION,
} from '../network/entries.ts';
import { subnetOf } from '../network/subnets.ts';
import { findByNameOrUuid, type Host } from '../shared/lookup.ts';
import type { DomainStepContext, Reservation, TrackedDomain } from './contexts.ts';
import type { DomainSpec, Interface } from './schema.ts';

export function reservationsOf({ notes }: TrackedDomain): readonly Reservation[] {
  return notes.reservations ?? [];
}

/** The index of the subnet that holds `ip` and has DHCP, or -1. */
export function servingSubnet(network: Element, ip: string): number {
  return findAll(network, 'ip').findIndex((one) => {
    const subnet = subnetOf(one);
    return subnet && inSubnet(subnet, ip) && find(one, 'dhcp');
  });
}

export async function networkNamed(
  host: Host,
  name: string,
): Promise<{ handle: NetworkHandle; xml: Element } | undefined> {
  const handle = await findByNameOrUuid(host, networks, name);
  const xml = handle && (await unlessMissing(readNetwork(host, handle)));
  return xml && { handle, xml };
}

const entriesFor = (network: Element, mac: string | undefined) =>
  reservationsIn(network).filter(({ xml }) => xml.attributes.mac?.toLowerCase() === mac);

/** A reservation is written to the stored and to the running network in two calls, so either may lack it. */
async function bothDefinitions(host: Host, name: string): Promise<{ stored: Element; live: Element } | undefined> {
  const found = await networkNamed(host, name);
  const live = found && (await unlessMissing(readLiveNetwork(host, found.handle)));
  return live && { stored: found.xml, live };
}

/** Adds `ip` and `hostname` to an interface that was read from a definition. */
export async function withReservation(host: Host, nic: Interface, applied: Interface | undefined): Promise<Interface> {
  if (applied && applied.ip === undefined) return nic;
  const network = nic.network && (await bothDefinitions(host, nameOf(nic.network)));
  const stored = network && entriesFor(network.stored, nic.mac)[0]?.xml.attributes;
  if (stored) {
    const live = entriesFor(network.live, nic.mac)[0]?.xml.attributes;
    const inForce = servingSubnet(network.live, stored.ip ?? '') < 0 ? stored : live;
    return { ...nic, ip: inForce?.ip, hostname: inForce?.name };
  }
  const isMissing = network && servingSubnet(network.stored, applied?.ip ?? '') >= 0;
  return isMissing ? nic : { ...nic, ip: applied?.ip, hostname: applied?.hostname };
}

export async function hasReservations(host: Host, object: TrackedDomain): Promise<boolean> {
  for (const { network, mac } of reservationsOf(object)) {
    const found = await bothDefinitions(host, network);
    if (found && [found.stored, found.live].some((xml) => entriesFor(xml, mac).length > 0)) return true;
  }
  return false;
}

/** Makes `wanted` the only reservation for `mac`. The stored and the live network may differ, so each is checked. */
async function syncReservation(host: Host, network: NetworkHandle, mac: string, wanted?: Interface): Promise<void> {
  const scopes = (await isNetworkActive(host, network)) ? [SCOPE.stored, SCOPE.live] : [SCOPE.stored];
  for (const scope of scopes) {
    const definition = await (scope === SCOPE.live ? readLiveNetwork : readNetwork)(host, network);
    const entries = reservationsIn(definition);
    const own = entries.filter((entry) => entry.xml.attributes.mac?.toLowerCase() === mac);
    const xml = wanted && element('host', { mac, name: wanted.hostname, ip: wanted.ip }, own[0]?.xml.children);
    if (xml && own.some((entry) => equal(entry.xml.attributes, xml.attributes))) continue;
    const conflict = xml && entries.find((entry) => !own.includes(entry) && entry.xml.attributes.ip === wanted.ip);
    if (conflict) {
      const holder = conflict.xml.attributes.mac ?? conflict.xml.attributes.name;
      throw new UserError(`network "${network.name}" has reserved ${wanted.ip} for ${holder}`, 'Choose another ip.');
    }
    for (const entry of own) await changeEntry(host, network, 'remove', entry, scope);
    const parent = servingSubnet(definition, wanted?.ip ?? '');
    if (xml && parent >= 0)
      await changeEntry(host, network, 'add', { section: SECTION.reservation, parent, xml }, scope);
  }
}

function unreserve(context: DomainStepContext, network: NetworkHandle, mac: string): Promise<void> {
  const work = () => unlessMissing(syncReservation(context, network, mac));
  return context.step(`release ${mac}`, work, networkLock(network));
}

/** Releases the chosen reservations and forgets them, so that the update does not remove those of the next holder. */
export async function releaseReservations(
  context: DomainStepContext,
  isChosen: (network: NetworkHandle, mac: string, ip: string | undefined) => boolean,
): Promise<void> {
  for (const reservation of reservationsOf(context.object)) {
    const { network, mac } = reservation;
    const found = await networkNamed(context, network);
    if (!found) continue;
    const entries = [found.xml, await readLiveNetwork(context, found.handle)].flatMap((xml) => entriesFor(xml, mac));
    if (![undefined, ...entries.map(({ xml }) => xml.attributes.ip)].some((ip) => isChosen(found.handle, mac, ip)))
      continue;
    await unreserve(context, found.handle, mac);
    await context.note({ reservations: reservationsOf(context.object).filter((one) => !equal(one, reservation)) });
  }
}

/** Makes the reservations of `nics`, which must have their MACs, and releases all others of this domain. */
export async function reserve(context: DomainStepContext, nics: readonly Interface[]): Promise<void> {
  const wanted: (Reservation & { nic: Interface; handle: NetworkHandle })[] = [];
  for (const nic of nics) {
    const found = nic.ip && nic.network && (await networkNamed(context, nameOf(nic.network)));
    if (found && nic.mac && servingSubnet(found.xml, nic.ip ?? '') >= 0)
      wanted.push({ network: found.handle.name, mac: nic.mac, nic, handle: found.handle });
  }
  const kept = wanted.map(({ network, mac }) => ({ network, mac }));
  const stale = reservationsOf(context.object).filter((old) => !kept.some((one) => equal(one, old)));
  const note = async (reservations: readonly Reservation[]) => {
    if (!equal(reservations, reservationsOf(context.object))) await context.note({ reservations });
  };
  await note([...kept, ...stale]);
  for (const { network, mac } of stale) {
    const handle = await findByNameOrUuid(context, networks, network);
    if (handle) await unreserve(context, handle, mac);
  }
  for (const { handle, mac, nic } of wanted)
    await context.step(`reserve ${nic.ip}`, () => syncReservation(context, handle, mac, nic), networkLock(handle));
  await note(kept);
}

/** The interfaces of a spec, with the MACs that its definition gave them. */
export function withMacs(spec: DomainSpec, defined: readonly Interface[]): Interface[] {
  return spec.interfaces.map((nic) => ({ ...nic, mac: defined.find(({ name }) => name === nic.name)?.mac }));
}
