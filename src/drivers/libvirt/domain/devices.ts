import { createHash } from 'node:crypto';
import { basename } from 'node:path';
import { pointTo } from '../../../manifest/pointer.ts';
import { attributeAt, type Element, element, findAll, setChildren } from '../../../support/xml.ts';
import { follow, type Host } from '../objects.ts';
import { networks } from '../rpc/procedures.ts';
import { followVolume } from '../volume/find.ts';
import type { Disk, DomainSpec, Interface } from './schema.ts';

type Role = 'own' | 'vol' | 'nic';

/** A device's identity lives in its user alias, which libvirt keeps and which takes few characters. */
function aliasFor(role: Role, name: string): Element {
  const escaped = name.replace(/[^A-Za-z0-9-]/gu, (character) =>
    Buffer.from(character).toString('hex').replace(/../g, '_$&'),
  );
  return element('alias', { name: `ua-${role}-${escaped}` });
}

/** Undefined for a device that someone else added. */
function identityOf(device: Element): { role: Role; name: string } | undefined {
  const [, role, escaped] = /^ua-(own|vol|nic)-(.*)$/.exec(attributeAt(device, 'alias', 'name') ?? '') ?? [];
  const name = escaped?.replace(/(_[\da-f]{2})+/g, (run) => Buffer.from(run.replaceAll('_', ''), 'hex').toString());
  return name === undefined ? undefined : { role: role as Role, name };
}

export function disksIn(xml: Element, applied: readonly Disk[]): Disk[] {
  return findAll(xml, 'devices/disk').flatMap((device) => {
    const identity = identityOf(device);
    if (!identity) return [];
    const path = attributeAt(device, 'source', 'file') ?? '';
    const pool = applied.find(({ name }) => name === identity.name)?.pool;
    return [
      { name: identity.name, volume: pointTo(path, basename(path)), pool, owned: identity.role === 'own' || undefined },
    ];
  });
}

export function interfacesIn(xml: Element): Interface[] {
  return findAll(xml, 'devices/interface').flatMap((device) => {
    const name = identityOf(device)?.name;
    const network = pointTo(attributeAt(device, 'source', 'network') ?? '');
    return name === undefined ? [] : [{ name, network, mac: attributeAt(device, 'mac', 'address') }];
  });
}

function freeTarget(taken: Set<string | undefined>): string {
  const letters = (n: number): string =>
    (n < 26 ? '' : letters(Math.floor(n / 26) - 1)) + String.fromCharCode(97 + (n % 26));
  let at = 0;
  while (taken.has(`vd${letters(at)}`)) at++;
  taken.add(`vd${letters(at)}`);
  return `vd${letters(at)}`;
}

/** Tied to the root disk, so that a machine defined again on its surviving disks finds its old addresses. */
function macFor(spec: DomainSpec, uuid: string, name: string): string {
  const seed = spec.disks.find(({ owned }) => owned)?.volume.incarnation ?? uuid;
  const digest = createHash('sha256').update(`${seed} ${name}`).digest('hex');
  return `52:54${digest.slice(0, 8).replace(/../g, ':$&')}`;
}

/** Keeps, edits or adds one device for each item. Devices that are not ours stay as they are. */
async function reconcile<Item extends { name: string }>(
  devices: Element,
  tag: string,
  items: readonly Item[],
  edit: (item: Item, device: Element) => Promise<void>,
): Promise<void> {
  const existing = findAll(devices, tag);
  const ours: Element[] = [];
  for (const item of items) {
    const device = existing.find((candidate) => identityOf(candidate)?.name === item.name) ?? element(tag);
    await edit(item, device);
    ours.push(device);
  }
  setChildren(devices, tag, [...ours, ...existing.filter((device) => !identityOf(device))]);
}

export async function writeDevices(host: Host, devices: Element, spec: DomainSpec, uuid: string): Promise<void> {
  const targets = new Set(findAll(devices, 'disk/target').map(({ attributes }) => attributes.dev));
  await reconcile(devices, 'disk', spec.disks, async (disk, device) => {
    const { path, format } = await followVolume(host, disk.volume, disk.pool);
    setChildren(device, 'alias', [aliasFor(disk.owned ? 'own' : 'vol', disk.name)]);
    if (attributeAt(device, 'source', 'file') === path) return;
    // A file path, not a pool and a name: only then does libvirt add it to the AppArmor profile.
    device.attributes = { type: 'file', device: 'disk' };
    setChildren(device, 'driver', [element('driver', { name: 'qemu', type: format === 'iso' ? 'raw' : format })]);
    setChildren(device, 'source', [element('source', { file: path })]);
    if (!attributeAt(device, 'target', 'dev'))
      device.children.push(element('target', { dev: freeTarget(targets), bus: 'virtio' }));
  });
  await reconcile(devices, 'interface', spec.interfaces, async (nic, device) => {
    const { name } = await follow(host, networks, 'network', nic.network);
    const address = nic.mac ?? attributeAt(device, 'mac', 'address') ?? macFor(spec, uuid, nic.name);
    device.attributes.type = 'network';
    setChildren(device, 'mac', [element('mac', { address })]);
    setChildren(device, 'source', [element('source', { network: name })]);
    setChildren(device, 'alias', [aliasFor('nic', nic.name)]);
    if (!attributeAt(device, 'model', 'type')) device.children.push(element('model', { type: 'virtio' }));
  });
}
