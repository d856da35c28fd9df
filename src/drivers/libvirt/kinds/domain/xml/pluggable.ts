/** Compares the disks and interfaces of a running domain with those of its definition. */
import { equal } from '../../../../../util/json.ts';
import { attributeAt, type Element, find, findAll, textAt } from '../../../../../util/xml.ts';
import { put } from '../../shared/xml/edit.ts';
import { describeDevice, identityOf, label, linkOf, macOf, sourceOf, targetOf } from './identity.ts';

export const pluggable = (xml: Element) => [...findAll(xml, 'devices/disk'), ...findAll(xml, 'devices/interface')];

/** Identifies a device by target or MAC. An imported domain has no vmctl aliases in its live XML until it restarts. */
export const placeOf = (device: Element) => (device.name === 'disk' ? targetOf(device) : macOf(device));

const contentOf = (device: Element) =>
  device.name === 'disk'
    ? [sourceOf(device), sourceOf(device) && attributeAt(device, 'driver', 'type')]
    : linkOf(device);

export const counterpart = (xml: Element, device: Element) =>
  pluggable(xml).find((one) => placeOf(one) === placeOf(device));

/** Whether `xml` has a device in the same place, with the same source. */
export function isIn(xml: Element, device: Element): boolean {
  const other = counterpart(xml, device);
  return !!other && equal(contentOf(other), contentOf(device));
}

/** Returns the definition with the managed devices and the vCPUs that the running domain has. For reading only. */
export function withLiveChanges(stored: Element, live: Element): Element {
  const unplugged = pluggable(stored).filter((device) => identityOf(device) && !isIn(live, device));
  const plugged = pluggable(live).flatMap((device) => {
    const other = counterpart(stored, device);
    const identity = identityOf(device) ?? (other && identityOf(other));
    return identity && !isIn(stored, device) ? label(device, identity) : [];
  });
  const devices = find(stored, 'devices');
  const kept = devices?.children.filter((device) => !unplugged.includes(device)) ?? [];
  const merged = { ...stored };
  put(merged, 'devices', devices && { ...devices, children: [...kept, ...plugged] });
  if (textAt(live, 'vcpu') === textAt(stored, 'vcpu')) put(merged, 'vcpu', find(live, 'vcpu'));
  return merged;
}

/** The devices that somebody has attached to the running domain, and not to its definition. */
export function pluggedByHand(stored: Element, live: Element): Element[] {
  const devicesOf = (xml: Element) =>
    ['disk', 'interface', 'filesystem', 'hostdev'].flatMap((tag) => findAll(xml, `devices/${tag}`));
  const defined = new Set(devicesOf(stored).map(describeDevice));
  return devicesOf(live).filter((device) => !identityOf(device) && !defined.has(describeDevice(device)));
}
