/** What a delete of a volume takes along. */

import { dirname } from 'node:path';
import { type Extra, shortToken } from '../../../../../sdk/index.ts';
import type { Host } from '../../shared/lookup.ts';
import { layersOf, volumeWithFile, writersOf } from '../../shared/recorded.ts';
import { domainsUsing, filesWithToken, overlaysOn } from '../../shared/usage.ts';
import type { TrackedVolume } from '../contexts.ts';
import { findFile } from '../files.ts';
import type { VolumeFacts } from '../find.ts';
import { internalSnapshots } from '../header.ts';
import { createdFormat } from '../incarnation.ts';
import { findOwnFile, locate } from '../observe.ts';
import { isWrittenSinceKept } from '../trash/written.ts';
import { isNamedAfter } from './layers.ts';

export interface Contents {
  /** In the order of deletion. Its own file, if it still has that, is last. */
  readonly files: readonly VolumeFacts[];
  /** Its layers that are in no active pool, which libvirt cannot delete. */
  readonly unseen: readonly string[];
}

/**
 * The files of snapshots that the disk no longer runs on, as after a block commit. They are known by their names. A
 * volume that no domain writes to is a base image, and its overlays are somebody's disks, whatever their names.
 */
async function leftovers(host: Host, object: TrackedVolume, files: readonly VolumeFacts[]): Promise<VolumeFacts[]> {
  const { spec, notes } = object;
  // Snapshots are named after the path that it had in service.
  const id = notes.vacated ? `${dirname(object.id ?? '')}/${spec.name}` : (object.id ?? '');
  if (spec.name !== undefined && writersOf(host, id).length === 0) return [];
  const found = [...files];
  const isSnapshot = ({ path }: VolumeFacts) =>
    !volumeWithFile(host, path) &&
    !found.some((file) => file.path === path) &&
    [id, ...files.map((file) => file.path)].some((original) => isNamedAfter(path, original));
  for (const file of found) found.push(...(await overlaysOn(host, file)).filter(isSnapshot));
  return found.slice(files.length).reverse();
}

export async function contentsOf(host: Host, object: TrackedVolume, own: VolumeFacts | undefined): Promise<Contents> {
  // A layer may have been imported as a volume in its own right.
  const paths = layersOf(object).flatMap(({ path, base }) =>
    base || volumeWithFile(host, path)?.id === path ? [] : path,
  );
  const layers = await Promise.all(paths.map((path) => findFile(host, path)));
  const files = [...layers, own].filter((file) => typeof file === 'object');
  return {
    files: [...(await leftovers(host, object, files)), ...files],
    unseen: paths.filter((_, at) => layers[at] === 'unseen'),
  };
}

/** Files that are named after an owned disk, but are not in its chain. They may be backups, so a delete leaves them. */
export async function strayCopies(host: Host, { spec, mark }: TrackedVolume, files: readonly VolumeFacts[]) {
  const own = files.at(-1);
  const named = own && spec.name === undefined ? await filesWithToken(host, own, shortToken(mark.token)) : [];
  return named.flatMap(({ path }) => (files.some((file) => file.path === path) ? [] : path));
}

export async function findContents(host: Host, object: TrackedVolume): Promise<Contents> {
  return contentsOf(host, object, await findOwnFile(host, object));
}

export async function extras(host: Host, object: TrackedVolume): Promise<Extra[]> {
  const { spec } = object;
  const file = await findOwnFile(host, object);
  const id = file?.path;
  const { files, unseen } = await contentsOf(host, object, file);
  // Reading a header is slow. The snapshots in an owned disk are listed with its domain.
  const own = spec.name !== undefined && createdFormat(object) === 'qcow2' && file;
  const snapshots = own ? await internalSnapshots(host, own.handle) : [];
  return [
    ...(isWrittenSinceKept(object, file) ? [{ what: 'data written since it was kept' }] : []),
    ...files.flatMap(({ path, backingPath }) =>
      path === id ? [] : { what: `${backingPath ? 'overlay' : 'copy'} ${path}` },
    ),
    ...unseen.map((path): Extra => ({ what: `file ${path}`, stays: true })),
    // An image may come with snapshots.
    ...snapshots.map(
      (name): Extra => ({
        what: `internal snapshot ${JSON.stringify(name)}`,
        ...(spec.image !== undefined && { own: true }),
      }),
    ),
  ];
}

/** A new qcow2 has a header, a refcount table, a refcount block and an L1 table. Any write adds an L2 table. */
const BLANK_CLUSTERS = 4;

/** Only a qcow2 can show that nothing was written to it. QEMU may hold writes back, so no domain may be running on it. */
export async function isBlank(host: Host, object: TrackedVolume): Promise<boolean> {
  const found = createdFormat(object) === 'qcow2' && layersOf(object).length === 0 && (await locate(host, object));
  if (!found || !('facts' in found)) return false;
  const { format, fileBytes, clusterBytes = 0 } = found.facts;
  if (format !== 'qcow2' || fileBytes === 0 || fileBytes > BLANK_CLUSTERS * clusterBytes) return false;
  return (await domainsUsing(host, found.facts)).every(({ live }) => !live);
}
