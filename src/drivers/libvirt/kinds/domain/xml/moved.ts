/**
 * An external snapshot, a block copy or a block pull leaves a disk on another file. That file has the guest's data, so
 * the disk still counts as what the spec says, and is never moved back. The definition of a stopped domain may show none
 * of the backing chain, and a copy has none, so the disk is known by its alias.
 */
import { sameTarget } from '../../../../../sdk/index.ts';
import type { Element } from '../../../../../util/xml.ts';
import type { Host } from '../../shared/lookup.ts';
import { basesOf, volumeWithFile } from '../../shared/recorded.ts';
import type { Disk, DomainSpec } from '../schema.ts';
import { chainOf, identityOf, isSourceOf, sourceOf } from './identity.ts';

/** Returns the disk of `specs` that has moved to the file of this device. Undefined if none has. */
export function movedDisk(host: Host, specs: readonly Partial<DomainSpec>[], device: Element): Disk | undefined {
  const source = sourceOf(device);
  const { role, name } = identityOf(device) ?? {};
  const all = specs.flatMap(({ disks = [] }) => disks);
  // The file of another disk or another volume is no copy. Somebody has swapped them, which is drift.
  if (source === undefined || (role !== 'own' && role !== 'vol') || all.some((disk) => isSourceOf(disk, source)))
    return undefined;
  const disks = all.filter((disk) => disk.name === name);
  const volume = volumeWithFile(host, source);
  // A block commit merges a disk into its base image, unless it is told otherwise.
  const standsOn = (id = '') => id === volume?.id || basesOf(host, id).some(({ $to }) => $to === volume?.id);
  // A volume that this apply has restored is still recorded under its trash name.
  if (volume)
    return disks.find((disk) => disk.volume?.incarnation === volume.incarnation || standsOn(disk.volume?.$to));
  const chain = chainOf(device);
  return disks.find((disk) => chain.some((link) => isSourceOf(disk, link))) ?? disks.find(({ readonly }) => !readonly);
}

type Medium = Pick<Disk, 'volume' | 'path'>;

export function isSameMedium(a: Medium, b: Medium): boolean {
  return a.volume && b.volume ? sameTarget(a.volume, b.volume) : a.path !== undefined && a.path === b.path;
}
