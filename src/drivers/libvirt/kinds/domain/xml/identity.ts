/**
 * Tells which devices vmctl manages. A device that vmctl adds has its role and name in its user alias. An existing alias
 * is never changed, because other XML may refer to it, so an imported or renamed device is listed in the mark instead.
 */
import { basename } from 'node:path';
import { type Mark, nameOf } from '../../../../../sdk/index.ts';
import { attributeAt, type Element, element, find, findAll } from '../../../../../util/xml.ts';
import { markIn } from '../../shared/mark.ts';
import { put } from '../../shared/xml/edit.ts';
import type { Disk, DomainSpec, Interface } from '../schema.ts';

/** In order: owned disk, other disk, CD-ROM drive, first-boot data, interface, share, passed-through device. */
export type Role = 'own' | 'vol' | 'cd' | 'seed' | 'nic' | 'fs' | 'host';

export interface Identity {
  readonly role: Role;
  readonly name: string;
}

/** `label` is written like an alias, and outranks it. It is not serialised. */
export type Device = Element & { label?: string };

const LISTED = 'vmctl:device';

function labelFor({ role, name }: Identity): string {
  // An alias allows only letters, digits, "-" and "_", so escape the rest.
  const escaped = name.replace(/[^A-Za-z0-9-]/gu, (character) =>
    Buffer.from(character).toString('hex').replace(/../g, '_$&'),
  );
  return `ua-${role}-${escaped}`;
}

/** A running domain also shows the aliases that libvirt has assigned, which lack the prefix. */
function userAliasOf(device: Element): string | undefined {
  const alias = attributeAt(device, 'alias', 'name');
  return alias?.startsWith('ua-') ? alias : undefined;
}

/** Labels a device that vmctl is adding, or gives a managed one another role or name. */
export function label(device: Device, identity: Identity): Element {
  if (identityOf(device)) device.label = labelFor(identity);
  else put(device, 'alias', element('alias', { name: labelFor(identity) }));
  return device;
}

/** Undefined for a device that someone else added. */
export function identityOf(device: Device): Identity | undefined {
  const [, role, escaped] =
    /^ua-(own|vol|cd|seed|nic|fs|host)-(.*)$/.exec(device.label ?? userAliasOf(device) ?? '') ?? [];
  const name = escaped?.replace(/(_[\da-f]{2})+/g, (run) => Buffer.from(run.replaceAll('_', ''), 'hex').toString());
  return name === undefined ? undefined : { role: role as Role, name };
}

const devicesIn = (xml: Element): Device[] => find(xml, 'devices')?.children ?? [];

/** Names a device by what no other device of the domain has, such as `disk vdb`. */
export function describeDevice(device: Element): string {
  const { name, attributes } = device;
  if (name === 'disk') return `${attributes.device === 'cdrom' ? 'CD-ROM drive' : 'disk'} ${targetOf(device)}`;
  if (name === 'interface') return `interface ${macOf(device)}`;
  if (name === 'filesystem') return `share "${attributeAt(device, 'target', 'dir')}"`;
  if (name === 'hostdev' && /^(pci|usb)$/.test(attributes.type ?? '')) return `host device ${hostDeviceOf(device)}`;
  return `<${name}> device`;
}

function keyOf(device: Element): string | undefined {
  if (device.name === 'hostdev') return hostDeviceOf(device);
  return macOf(device) ?? attributeAt(device, 'target', device.name === 'disk' ? 'dev' : 'dir');
}

/** Gives the devices that the mark lists their labels. Call it on each definition that is read. */
export function loadLabels(xml: Element): Element {
  for (const { attributes } of findAll(xml, `metadata/vmctl:mark/${LISTED}`)) {
    const { tag, key, alias } = attributes;
    const device = devicesIn(xml).find((one) => one.name === tag && keyOf(one) === key && userAliasOf(one) === alias);
    if (device) device.label = attributes.label;
  }
  return xml;
}

/** Lists in the mark the devices whose alias is not their label. */
export function storeLabels(xml: Element): void {
  const relabelled = () => devicesIn(xml).filter((device) => device.label && device.label !== userAliasOf(device));
  // A new device cannot have the alias that a renamed one has kept.
  const kept = relabelled().flatMap((device) => userAliasOf(device) ?? []);
  for (const device of devicesIn(xml).filter((one) => !one.label && kept.includes(userAliasOf(one) ?? ''))) {
    device.label = userAliasOf(device);
    put(device, 'alias', undefined);
  }
  const entries = relabelled().map((device) =>
    element(LISTED, { label: device.label, tag: device.name, key: keyOf(device), alias: userAliasOf(device) }),
  );
  const mark = find(xml, 'metadata/vmctl:mark');
  if (mark) put(mark, LISTED, entries);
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

/**
 * Labels the unlabelled devices that a spec describes, as in a domain that was made by hand. If the domain's mark is not
 * of the state of `ours`, the names that the other state gave do not count unless the spec has them too.
 */
export function labelDevices(xml: Element, spec: Partial<DomainSpec>, ours?: Mark): void {
  const isTakenOver = ours && markIn(xml)?.state !== ours.state;
  const names = new Set(
    isTakenOver
      ? [spec.disks, spec.cdroms, spec.interfaces].flatMap((items = []) => items.map(({ name }) => name))
      : [],
  );
  const isFree = (device: Element) => {
    const identity = identityOf(device);
    return !identity || (isTakenOver && !names.has(identity.name));
  };
  const claim = (tag: string, identity: Identity, fits: (device: Element) => boolean) => {
    const roles: Role[] = identity.role === 'own' || identity.role === 'vol' ? ['own', 'vol'] : [identity.role];
    if (managed(xml, tag, ...roles).some(({ name }) => name === identity.name)) return;
    const device = devicesIn(xml).find((candidate) => candidate.name === tag && isFree(candidate) && fits(candidate));
    if (device) device.label = labelFor(identity);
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
  // Those with a MAC go first, so that one without cannot take their device.
  for (const nic of (spec.interfaces ?? []).toSorted((a, b) => Number(!a.mac) - Number(!b.mac)))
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
