/** A revert puts back an older definition. A diff sees only what the manifest sets, or did at the last apply. */

import { equal, type Path } from '../../../../../util/json.ts';
import type { Element } from '../../../../../util/xml.ts';
import { hasPatch } from '../../shared/xml/patch.ts';
import type { TrackedDomain } from '../contexts.ts';
import type { DomainSpec } from '../schema.ts';
import { fieldOf } from '../xml/drives.ts';
import { machineIn } from '../xml/hardware.ts';
import { managed } from '../xml/identity.ts';
import { peripheralsIn } from '../xml/peripherals.ts';

/** Besides the peripherals. The platform and the firmware stay as they are if the manifest drops them. */
const SETTINGS = ['max_memory', 'max_vcpus', 'cpu', 'boot', 'kernel', 'initrd', 'cmdline', 'hyperv', 'clock'];

function settingsIn(xml: Element, spec: DomainSpec): Record<string, unknown> {
  const settings = Object.entries(machineIn(xml, spec)).filter(([field]) => SETTINGS.includes(field));
  return { ...Object.fromEntries(settings), ...peripheralsIn(xml) };
}

/** The settings that a revert from `now` to `then` changes, and that the manifest leaves open in whole or in part. */
export function revivedBy(then: Element, now: Element, { spec, notes }: TrackedDomain): string[] {
  const [older, newer] = [settingsIn(then, spec), settingsIn(now, spec)];
  const isOpen = (field: string) => ['undefined', 'object'].includes(typeof spec[field as keyof DomainSpec]);
  const changed = Object.keys(older).filter((field) => isOpen(field) && !equal(older[field], newer[field]));
  return [...new Set([...(notes.revived ?? []), ...changed])];
}

/** The paths of the devices and settings that the manifest has dropped since the snapshot, and of a patch that has changed. */
export function outdatedByRevert(xml: Element, { spec, notes }: TrackedDomain): Path[] {
  if (!notes.reverted) return [];
  const declared = { disks: spec.disks, cdroms: spec.cdroms ?? [], interfaces: spec.interfaces };
  const isDeclared = ([field, name]: Path) => declared[field as keyof typeof declared].some((one) => one.name === name);
  const devices = [...managed(xml, 'disk', 'own', 'vol', 'cd'), ...managed(xml, 'interface', 'nic')].map(fieldOf);
  return [
    ...devices.filter((path) => !isDeclared(path)),
    ...(notes.revived ?? []).map((field) => [field]),
    ...(hasPatch(xml, spec.xml_patch ?? []) ? [] : [['xml_patch']]),
  ];
}
