/** Takes out of a definition what a kept domain must not hold, and stores it in the mark until the restore. */
import { parseTrashLabel } from '../../../../../toolkit/trash.ts';
import { equal } from '../../../../../util/json.ts';
import { attributeAt, type Element, element, find, findAll, parseXml, serialise } from '../../../../../util/xml.ts';
import { assign, drop, findOrAdd, put } from '../../shared/xml/edit.ts';
import { type Device, identityOf, sourceOf, targetOf } from '../xml/identity.ts';
import { freeTarget } from '../xml/slots.ts';

const MARK = 'metadata/vmctl:mark';
const KEPT = 'vmctl:kept';
const PARKED = 'vmctl:parked';

const isOwned = (device: Element) => ['own', 'seed'].includes(identityOf(device)?.role ?? '');

/** By the path of their parent. A new domain with its old name writes to the same log. */
const TO_PARK: Readonly<Record<string, (child: Element) => boolean>> = {
  '': ({ name }) => name === 'title',
  os: ({ name, children }) => /^(kernel|initrd|cmdline)$/.test(name) || (name === 'nvram' && children.length === 0),
  devices: (device) =>
    device.name === 'interface' || (device.name === 'disk' && sourceOf(device) !== undefined && !isOwned(device)),
  'devices/serial': ({ name }) => name === 'log',
};

const parentAt = (xml: Element, path: string) => (path ? find(xml, path) : xml);

export const isParked = (xml: Element) => find(xml, `${MARK}/${KEPT}`) !== undefined;

/** The name that it had, and until when it is kept. The title shows the same, but people may edit that. */
export const labelIn = (xml: Element) => parseTrashLabel(attributeAt(xml, `${MARK}/${KEPT}`, 'label'));

/** The definition must have its mark and its labels. `nvram` is the path that its NVRAM has while it is kept. */
export function park(xml: Element, label: string, nvram: string | undefined): void {
  const attributes = find(xml, 'os/nvram')?.attributes;
  const parked = Object.entries(TO_PARK).flatMap(([path, isParkable]) => {
    const parent = parentAt(xml, path);
    const children: Device[] = parent?.children.filter(isParkable) ?? [];
    drop(parent, isParkable);
    return children.map((child) => element(PARKED, { in: path, label: child.label }, serialise(child)));
  });
  findOrAdd(xml, MARK).children.push(element(KEPT, { label }, parked));
  xml.children.push(element('title', {}, label));
  if (nvram) findOrAdd(xml, 'os').children.push(element('nvram', attributes, nvram));
}

/** A device that somebody has added to the kept domain gives way to the one whose place it has taken. */
function makeRoom(devices: Element, others: readonly Element[], device: Element): void {
  const address = find(device, 'address')?.attributes;
  for (const other of others) {
    const hasTarget = device.name === 'disk' && other.name === 'disk' && targetOf(other) === targetOf(device);
    const bus = attributeAt(other, 'target', 'bus') ?? 'virtio';
    if (hasTarget) assign(findOrAdd(other, 'target'), { dev: freeTarget(devices, bus, undefined) });
    const isSameBus = address?.type !== 'drive' || bus === attributeAt(device, 'target', 'bus');
    if (hasTarget || (address && isSameBus && equal(find(other, 'address')?.attributes, address)))
      put(other, 'address', undefined);
  }
}

/** Returns the definition as it was before `park`, with what people have changed since. It leaves `kept` as it is. */
export function unparked(kept: Element): Element {
  if (!isParked(kept)) return kept;
  const xml = structuredClone(kept);
  drop(xml, ({ name }) => name === 'title');
  drop(find(xml, 'os'), ({ name, children }) => name === 'nvram' && children.length === 0);
  const devices = findOrAdd(xml, 'devices');
  const others = [...devices.children];
  for (const { attributes, text } of findAll(xml, `${MARK}/${KEPT}/${PARKED}`)) {
    const child: Device = Object.assign(parseXml(text), { label: attributes.label });
    parentAt(xml, attributes.in ?? '')?.children.push(child);
  }
  for (const device of devices.children.slice(others.length)) makeRoom(devices, others, device);
  // libvirt adds one once no device has a boot order, and refuses to have both.
  if (devices.children.some((device) => find(device, 'boot'))) put(findOrAdd(xml, 'os'), 'boot', undefined);
  put(findOrAdd(xml, MARK), KEPT, undefined);
  return xml;
}
