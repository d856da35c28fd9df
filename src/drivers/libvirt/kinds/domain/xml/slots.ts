/** Where a device goes: a disk's target, its SCSI unit, and the PCI Express ports that are left free for live changes. */
import { attributeAt, type Element, element, find, findAll } from '../../../../../util/xml.ts';
import { addIfMissing, drop } from '../../shared/xml/edit.ts';
import { targetOf } from './identity.ts';
import { hasPciExpress, platformIn } from './platform.ts';

const SPARE_PORTS = 4;
/** libvirt adds a USB controller, a balloon and a virtio serial controller by itself. */
const IMPLIED_DEVICES = 3;

const isModel = (model: string) => (controller: Element) => controller.attributes.model === model;

export const isScsiController = ({ attributes }: Element) => attributes.type === 'scsi';

const letters = (n: number): string =>
  (n < 26 ? '' : letters(Math.floor(n / 26) - 1)) + String.fromCharCode(97 + (n % 26));

export function freeTarget(devices: Element, bus: string, requested: string | undefined): string {
  const prefix = bus === 'virtio' ? 'vd' : bus === 'ide' ? 'hd' : 'sd';
  const taken = new Set(findAll(devices, 'disk').map(targetOf));
  if (requested?.startsWith(prefix) && !taken.has(requested)) return requested;
  let at = 0;
  while (taken.has(prefix + letters(at))) at++;
  return prefix + letters(at);
}

/**
 * Left to itself, libvirt puts seven drives on a controller, and adds emulated LSI cards for the rest. The unit follows
 * the target, as it does there. A domain whose first controller is not virtio-scsi is left to libvirt.
 */
export function putOnScsiController(devices: Element, disk: Element): void {
  const first = findAll(devices, 'controller').find(
    (one) => isScsiController(one) && (one.attributes.index ?? '0') === '0',
  );
  if (first && !first.attributes.model?.startsWith('virtio')) return;
  const taken = devices.children
    .filter((one) => attributeAt(one, 'target', 'bus') === 'scsi' || one.attributes.type === 'scsi')
    .flatMap((one) => findAll(one, 'address'))
    .flatMap(({ attributes: { controller, target, unit } }) =>
      controller === '0' && target === '0' ? Number(unit) : [],
    );
  let unit = [...(targetOf(disk) ?? '').slice(2)].reduce((sum, letter) => sum * 26 + letter.charCodeAt(0) - 96, 0) - 1;
  while (taken.includes(unit)) unit++;
  disk.children.push(element('address', { type: 'drive', controller: 0, bus: 0, target: 0, unit }));
}

function needsPort(device: Element): boolean {
  if (find(device, 'address')) return false;
  if (device.name === 'disk') return attributeAt(device, 'target', 'bus') === 'virtio';
  if (device.name === 'controller') return device.attributes.type === 'scsi';
  return ['interface', 'rng', 'filesystem'].includes(device.name) || device.attributes.type === 'pci';
}

export function freeSlots(xml: Element): number {
  if (!hasPciExpress(platformIn(xml))) return SPARE_PORTS;
  const devices = find(xml, 'devices')?.children ?? [];
  const addresses = devices.flatMap((device) => findAll(device, 'address'));
  const used = new Set(
    addresses.flatMap(({ attributes }) => (attributes.type === 'pci' ? Number(attributes.bus) : [])),
  );
  const free = devices
    .filter(isModel('pcie-root-port'))
    .filter(({ attributes }) => !used.has(Number(attributes.index)));
  return free.length - devices.filter(needsPort).length;
}

export function leaveSpareSlots(xml: Element, devices: Element): void {
  if (!hasPciExpress(platformIn(xml))) return;
  const implied = devices.children.some(isModel('pcie-root')) ? 0 : IMPLIED_DEVICES;
  addIfMissing(devices, element('controller', { type: 'pci', index: 0, model: 'pcie-root' }), isModel('pcie-root'));
  for (let free = freeSlots(xml) - implied; free < SPARE_PORTS; free++)
    devices.children.push(element('controller', { type: 'pci', model: 'pcie-root-port' }));
}

/** Removes controllers and bus addresses, so that libvirt assigns new ones for another chipset. */
export function resetLayout(devices: Element): void {
  drop(devices, ({ name, attributes }) => name === 'controller' && /^(pci|usb|ide|sata)$/.test(attributes.type ?? ''));
  drop(devices, ({ name, attributes }) => name === 'watchdog' && attributes.model === 'itco');
  for (const device of devices.children)
    drop(device, ({ name, attributes }) => name === 'address' && /^(pci|usb)$/.test(attributes.type ?? ''));
}
