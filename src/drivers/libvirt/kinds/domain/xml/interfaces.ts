import { createHash } from 'node:crypto';
import { nameOf, referenceTo } from '../../../../../sdk/index.ts';
import { isUuid } from '../../../../../util/uuid.ts';
import { attributeAt, type Element, element, find, findAll, textAt } from '../../../../../util/xml.ts';
import { networks } from '../../../api/rpc/procedures.ts';
import { resolveObject } from '../../shared/lookup.ts';
import { domainsWithMac } from '../../shared/usage.ts';
import { assign, drop, findOrAdd, put } from '../../shared/xml/edit.ts';
import type { DomainSpec, Interface } from '../schema.ts';
import type { Draft } from './draft.ts';
import { label, linkOf, macOf, managed } from './identity.ts';

function macFrom(seed: string): string {
  return `52:54${createHash('sha256').update(seed).digest('hex').slice(0, 8).replace(/../g, ':$&')}`;
}

/** dnsmasq keeps a lease for its MAC until it expires, so a rebuilt machine needs the same MAC for the same address. */
export function macForReservation(network: string, ip: string): string {
  return macFrom(`${network} ${ip}`);
}

/**
 * Without a fixed `ip`, the MAC derives from the first owned disk, so a domain that is defined again keeps its leases.
 */
async function newMac({ host, spec, xml }: Draft, { name, network, ip }: Interface): Promise<string> {
  const uuid = textAt(xml, 'uuid');
  const derived = network && ip && macForReservation(nameOf(network), ip);
  // An interface keeps its MAC when its `ip` changes, so the former holder of this address may still have this one.
  if (derived && !findAll(xml, 'devices/interface').some((nic) => macOf(nic) === derived)) {
    if ((await domainsWithMac(host, derived)).every(({ domain }) => domain.uuid === uuid)) return derived;
  }
  return macFrom(`${spec.disks.find(({ owned }) => owned)?.volume?.incarnation ?? uuid} ${name}`);
}

async function linkFor({ host }: Draft, nic: Interface): Promise<[type: string, source?: Element]> {
  if (nic.bridge) return ['bridge', element('source', { bridge: nic.bridge })];
  if (nic.macvtap) return ['direct', element('source', { dev: nic.macvtap, mode: nic.macvtap_mode ?? 'bridge' })];
  if (!nic.network) return ['user'];
  return [
    'network',
    element('source', { network: (await resolveObject(host, networks, 'network', nic.network)).name }),
  ];
}

export async function writeInterfaces(draft: Draft): Promise<void> {
  const { xml, devices, spec } = draft;
  const existing = managed(xml, 'interface', 'nic');
  const dropped = existing.filter(
    ({ name }) => draft.touched('interfaces', name) && !spec.interfaces.some((nic) => nic.name === name),
  );
  for (const nic of spec.interfaces) {
    const kept = existing.find(({ name }) => name === nic.name)?.device;
    // An unnamed interface is named for its network, so a move renames it. Reuse its element to keep the MAC and slot.
    const device = kept ?? dropped.shift()?.device ?? element('interface');
    if (!devices.children.includes(device)) devices.children.push(device);
    const touched = (...keys: string[]) => !kept || keys.some((key) => draft.touched('interfaces', nic.name, key));
    label(device, { role: 'nic', name: nic.name });
    const address = nic.mac ?? macOf(device) ?? (await newMac(draft, nic));
    assign(findOrAdd(device, 'mac'), { address });
    if (touched('network', 'bridge', 'macvtap', 'macvtap_mode', 'user')) {
      const [type, source] = await linkFor(draft, nic);
      assign(device, { type });
      // A port group belongs to its network.
      if (type !== 'network' || linkOf(device) !== source?.attributes.network) put(device, 'source', source);
    }
    if (touched('model')) put(device, 'model', element('model', { type: nic.model ?? 'virtio' }));
    if (touched('mtu')) put(device, 'mtu', nic.mtu !== undefined && element('mtu', { size: nic.mtu }));
  }
  drop(devices, (device) => dropped.some((one) => one.device === device));
}

export function interfacesIn(xml: Element, applied: Partial<DomainSpec> = {}): Interface[] {
  return managed(xml, 'interface', 'nic').map(({ name, device }) => {
    const { network, bridge, dev, mode } = find(device, 'source')?.attributes ?? {};
    const written = applied.interfaces?.find((nic) => nic.name === name)?.network;
    return {
      name,
      // The definition has the network's name. Keep the manifest's reference if that is a UUID.
      network: network === undefined ? undefined : written && isUuid(nameOf(written)) ? written : referenceTo(network),
      bridge: network === undefined ? bridge : undefined,
      macvtap: dev,
      macvtap_mode: mode as Interface['macvtap_mode'],
      user: device.attributes.type === 'user' || undefined,
      mac: macOf(device),
      model: attributeAt(device, 'model', 'type'),
      mtu: Number(attributeAt(device, 'mtu', 'size')) || undefined,
    };
  });
}
