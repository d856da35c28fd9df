/** A revert puts back an older definition. A diff sees only what the manifest sets, or did at the last apply. */
import type { Path } from '../../../../../util/json.ts';
import type { Element } from '../../../../../util/xml.ts';
import { hasPatch } from '../../shared/xml/patch.ts';
import type { TrackedDomain } from '../contexts.ts';
import { fieldOf } from '../xml/drives.ts';
import { managed } from '../xml/identity.ts';

/** The paths of the devices that the manifest has dropped since the snapshot, and of a patch that has changed. */
export function outdatedByRevert(xml: Element, { spec, notes }: TrackedDomain): Path[] {
  if (!notes.reverted) return [];
  const declared = { disks: spec.disks, cdroms: spec.cdroms ?? [], interfaces: spec.interfaces };
  const isDeclared = ([field, name]: Path) => declared[field as keyof typeof declared].some((one) => one.name === name);
  const devices = [...managed(xml, 'disk', 'own', 'vol', 'cd'), ...managed(xml, 'interface', 'nic')].map(fieldOf);
  return [
    ...devices.filter((path) => !isDeclared(path)),
    ...(hasPatch(xml, spec.xml_patch ?? []) ? [] : [['xml_patch']]),
  ];
}
