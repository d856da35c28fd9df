/** The files that a domain's drives and kernel use, and which file stands for each on the target of a move. */
import { known, type Planned, type Reference } from '../../../../../sdk/index.ts';
import { type Element, find, findAll, textAt } from '../../../../../util/xml.ts';
import type { Host } from '../../shared/lookup.ts';
import { volumeWithFile } from '../../shared/recorded.ts';
import type { TrackedDomain } from '../contexts.ts';
import type { Cdrom, Disk, DomainSpec } from '../schema.ts';
import { describeDevice, type Identity, identityOf, isSourceOf, sourceOf } from '../xml/identity.ts';

type Medium = Pick<Disk, 'volume' | 'pool' | 'path'>;

export type Destination =
  /** The move copies the volume with this id. */
  | { readonly carried: string }
  /** At plan, its id may be unknown. */
  | { readonly volume: Reference; readonly pool?: Reference }
  | 'same path'
  /** The manifest takes it away, or has yet to say what it becomes. The update after the move does that. */
  | 'dropped';

export interface FileInUse {
  /** Such as `disk vdb`, or `kernel`. */
  readonly what: string;
  readonly path: string;
  readonly isWritten: boolean;
  readonly device?: Element;
  readonly destination: Destination;
}

export interface Journey {
  readonly source: Host & { readonly object: TrackedDomain };
  readonly spec: Planned<DomainSpec>;
  readonly carriedIds: readonly string[];
}

function mediumOf(spec: Planned<DomainSpec>, { role, name }: Identity): Medium | undefined {
  if (role === 'seed') return { volume: known(spec.seed) as Reference | undefined };
  const items = known(role === 'cd' ? spec.cdroms : spec.disks) as readonly (Disk | Cdrom)[] | undefined;
  return items?.find((item) => item.name === name);
}

function destinationOf({ source, spec, carriedIds }: Journey, device: Element, path: string): Destination {
  const identity = identityOf(device);
  const former = identity && mediumOf(source.object.spec, identity);
  const id = former && isSourceOf(former, path) ? former.volume?.$to : (volumeWithFile(source, path)?.id ?? path);
  if (id !== undefined && carriedIds.includes(id)) return { carried: id };
  if (!identity) return 'same path';
  const wanted = mediumOf(spec, identity);
  const volume = known(wanted?.volume);
  if (volume) return { volume, pool: wanted?.pool };
  return wanted?.path !== undefined && wanted.path === former?.path ? 'same path' : 'dropped';
}

/** The devices of `xml` must have their labels. A network disk is no file, and is left out. */
export function filesInUse(journey: Journey, xml: Element): FileInUse[] {
  const drives = findAll(xml, 'devices/disk').flatMap((device) => {
    const path = sourceOf(device);
    if (path === undefined) return [];
    const destination = destinationOf(journey, device, path);
    return { what: describeDevice(device), path, isWritten: !find(device, 'readonly'), device, destination };
  });
  const bootFiles = (['kernel', 'initrd'] as const).flatMap((what): FileInUse | [] => {
    const path = textAt(xml, `os/${what}`);
    const volume = known(journey.spec[what]) as Reference | undefined;
    const otherwise = journey.source.object.spec[what] ? 'dropped' : 'same path';
    const destination = volume ? { volume } : otherwise;
    return path ? { what, path, isWritten: false, destination } : [];
  });
  return [...drives, ...bootFiles];
}

export const carriedIdOf = ({ destination }: FileInUse) =>
  typeof destination === 'object' && 'carried' in destination ? destination.carried : undefined;

export const isCarried = (file: FileInUse) => carriedIdOf(file) !== undefined;

/** The targets, such as vda, of the disks that a migration fills. */
export function disksToMigrate(files: readonly FileInUse[]): string[] {
  return files.flatMap(
    (file) => (file.isWritten && isCarried(file) && find(file.device, 'target')?.attributes.dev) || [],
  );
}
