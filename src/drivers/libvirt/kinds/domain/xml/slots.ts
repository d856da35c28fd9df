/** On PCI Express, a device can only be plugged into a running machine where a port was left free for it. */
import { attributeAt, type Element, element, find, findAll } from '../../../../../util/xml.ts';
import { addIfMissing, drop } from '../../shared/xml/edit.ts';
import { hasPciExpress, platformIn } from './platform.ts';

const SPARE_PORTS = 4;
/** libvirt adds a USB controller, a balloon and a virtio serial controller by itself. */
const IMPLIED_DEVICES = 3;

const isModel = (model: string) => (controller: Element) => controller.attributes.model === model;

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
