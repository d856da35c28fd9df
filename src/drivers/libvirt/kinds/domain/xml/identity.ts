/** Tells which devices vmctl manages. Each has its role and name in its user alias, which libvirt keeps. */
import { basename } from 'node:path';
import { nameOf } from '../../../../../sdk/index.ts';
import { attributeAt, type Element, element, findAll } from '../../../../../util/xml.ts';
import { put } from '../../shared/xml/edit.ts';
import type { Disk, DomainSpec, Interface } from '../schema.ts';

/** In order: owned disk, other disk, CD-ROM drive, first-boot data, interface, share, passed-through device. */
export type Role = 'own' | 'vol' | 'cd' | 'seed' | 'nic' | 'fs' | 'host';

export interface Identity {
  readonly role: Role;
  readonly name: string;
}

export function label(device: Element, { role, name }: Identity): Element {
  // An alias allows only letters, digits, "-" and "_", so escape the rest.
  const escaped = name.replace(/[^A-Za-z0-9-]/gu, (character) =>
    Buffer.from(character).toString('hex').replace(/../g, '_$&'),
  );
  put(device, 'alias', element('alias', { name: `ua-${role}-${escaped}` }));
  return device;
}

/** Undefined for a device that someone else added. */
export function identityOf(device: Element): Identity | undefined {
  const [, role, escaped] =
    /^ua-(own|vol|cd|seed|nic|fs|host)-(.*)$/.exec(attributeAt(device, 'alias', 'name') ?? '') ?? [];
  const name = escaped?.replace(/(_[\da-f]{2})+/g, (run) => Buffer.from(run.replaceAll('_', ''), 'hex').toString());
  return name === undefined ? undefined : { role: role as Role, name };
}

export function managed(xml: Element, tag: string, ...roles: Role[]): (Identity & { device: Element })[] {
  return findAll(xml, `devices/${tag}`).flatMap((device) => {
    const identity = identityOf(device);
    return identity && roles.includes(identity.role) ? [{ ...identity, device }] : [];
  });
}

/** The file or device behind a disk, or `POOL/NAME` for one that is given as a volume. */
export function sourceOf(holder: Element): string | undefined {
  const { file, dev, pool, volume } = findAll(holder, 'source')[0]?.attributes ?? {};
  return file ?? dev ?? (volume && `${pool}/${volume}`);
}

/** A disk's source, then its backing files. */
export function chainOf(holder: Element): string[] {
  const source = sourceOf(holder);
  return source === undefined ? [] : [source, ...findAll(holder, 'backingStore').flatMap(chainOf)];
}

export const macOf = (device: Element) => attributeAt(device, 'mac', 'address');
export const targetOf = (device: Element) => attributeAt(device, 'target', 'dev');

/** The network, bridge or host device that an interface joins. */
export function linkOf(device: Element): string {
  const { network, bridge, dev } = findAll(device, 'source')[0]?.attributes ?? {};
  return network ?? bridge ?? dev ?? 'user';
}

export function isDrive(kind: 'disk' | 'cdrom') {
  return (device: Element) => (device.attributes.device ?? 'disk') === kind;
}

/** Whether `source` is the file that this disk or CD-ROM of the spec refers to. */
export function isSourceOf({ volume, path }: Pick<Disk, 'volume' | 'path'>, source: string): boolean {
  if (!volume) return source === path;
  const byName = !source.startsWith('/') || !String(volume.$to).startsWith('/');
  return source === volume.$to || (byName && basename(source) === basename(String(nameOf(volume))));
}

function isInterfaceOf({ mac, network, bridge, macvtap }: Interface, device: Element): boolean {
  return mac ? mac === macOf(device) : linkOf(device) === (network ? nameOf(network) : (bridge ?? macvtap ?? 'user'));
}

/** Labels the unlabelled devices that a spec describes, as in a domain that was made by hand. */
export function labelDevices(xml: Element, spec: Partial<DomainSpec>): void {
  const claim = (tag: string, identity: Identity, fits: (device: Element) => boolean) => {
    const roles: Role[] = identity.role === 'own' || identity.role === 'vol' ? ['own', 'vol'] : [identity.role];
    if (managed(xml, tag, ...roles).some(({ name }) => name === identity.name)) return;
    const device = findAll(xml, `devices/${tag}`).find((candidate) => !identityOf(candidate) && fits(candidate));
    if (device) label(device, identity);
  };
  const holding = (item: Pick<Disk, 'volume' | 'path'>) => (device: Element) =>
    chainOf(device).some((source) => isSourceOf(item, source));
  for (const disk of spec.disks ?? [])
    claim('disk', { role: disk.owned ? 'own' : 'vol', name: disk.name }, holding(disk));
  if (spec.seed) claim('disk', { role: 'seed', name: 'data' }, holding({ volume: spec.seed }));
  for (const drive of spec.cdroms ?? []) {
    const fits = (device: Element) => ((drive.volume ?? drive.path) ? holding(drive)(device) : !sourceOf(device));
    claim('disk', { role: 'cd', name: drive.name }, (device) => isDrive('cdrom')(device) && fits(device));
  }
  for (const nic of spec.interfaces ?? [])
    claim('interface', { role: 'nic', name: nic.name }, (device) => isInterfaceOf(nic, device));
  for (const { tag } of spec.shares ?? [])
    claim('filesystem', { role: 'fs', name: tag }, (device) => attributeAt(device, 'target', 'dir') === tag);
  for (const name of [...(spec.pci_devices ?? []), ...(spec.usb_devices ?? [])])
    claim('hostdev', { role: 'host', name }, (device) => hostDeviceOf(device) === name);
}

/** A passed-through device, as lspci or lsusb writes it. */
export function hostDeviceOf(device: Element): string {
  const hex = (path: string, attribute: string, digits: number) =>
    Number(attributeAt(device, `source/${path}`, attribute))
      .toString(16)
      .padStart(digits, '0');
  if (device.attributes.type === 'usb') return `${hex('vendor', 'id', 4)}:${hex('product', 'id', 4)}`;
  const [domain, bus, slot] = [hex('address', 'domain', 4), hex('address', 'bus', 2), hex('address', 'slot', 2)];
  return `${domain}:${bus}:${slot}.${hex('address', 'function', 1)}`;
}
