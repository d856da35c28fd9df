/** Indexes the state's volumes by their files, and by the domains that write to them. */
import { basename } from 'node:path';
import { isReference, type Recorded, type Reference, shortToken, type Tracked } from '../../../../sdk/index.ts';
import { isTrashName } from '../../../../toolkit/trash.ts';
import { append } from '../../../../util/json.ts';
import type { DomainSpec } from '../domain/schema.ts';
import { tokenIn } from '../volume/find.ts';
import type { Host } from './lookup.ts';

/** A file that a snapshot or a block job has put on top of a volume's own file, or in its place. */
export type Layer = {
  readonly path: string;
  readonly format: string;
  /** The file is not the volume's to delete. It is its base image after a block commit, or was swapped in by hand. */
  readonly base?: true;
};

export interface Writer {
  readonly domain: Tracked<DomainSpec, unknown>;
  /** The name of the disk. */
  readonly name: string;
}

interface Index {
  readonly byFile: Map<string, Recorded>;
  readonly byIncarnation: Map<string, Recorded>;
  readonly byToken: Map<string, Recorded>;
  readonly writers: Map<string, Writer[]>;
}

const VOLUME_KINDS = ['libvirt.volume', 'libvirt.disk', 'libvirt.seed'];

/** Top first. */
export function layersOf(volume: Pick<Recorded, 'attributes'> | undefined): readonly Layer[] {
  return (volume?.attributes.layers ?? []) as Layer[];
}

function buildIndex(records: readonly Recorded[]): Index {
  const index: Index = { byFile: new Map(), byIncarnation: new Map(), byToken: new Map(), writers: new Map() };
  const volumes = records.filter(({ kind }) => VOLUME_KINDS.includes(kind));
  for (const volume of volumes)
    for (const { path, base } of layersOf(volume)) if (!base) index.byFile.set(path, volume);
  for (const volume of volumes) {
    index.byIncarnation.set(volume.incarnation, volume);
    index.byToken.set(shortToken(volume.mark.token), volume);
    if (volume.id) index.byFile.set(volume.id, volume);
  }
  for (const domain of records.filter(({ kind }) => kind === 'libvirt.domain') as unknown as Writer['domain'][]) {
    for (const { name, volume, readonly } of domain.formerSpecs.flatMap(({ disks }) => disks ?? []))
      if (volume && !readonly) append(index.writers, volume.$to, { domain, name });
  }
  return index;
}

const indexes = new WeakMap<readonly Recorded[], Index>();

function indexOf(host: Host): Index {
  const records = host.recorded();
  const index = indexes.get(records) ?? buildIndex(records);
  indexes.set(records, index);
  return index;
}

/** The volume of this state whose own file or layer is at `path`, or that has got a file there by being kept. */
export function volumeWithFile(host: Host, path: string): Recorded | undefined {
  const { byFile, byToken } = indexOf(host);
  const name = basename(path);
  return byFile.get(path) ?? (isTrashName(name) ? byToken.get(tokenIn(name) ?? '') : undefined);
}

/** The disks of this state's domains that were given this volume to write to. */
export const writersOf = (host: Host, id: string): readonly Writer[] => indexOf(host).writers.get(id) ?? [];

/** The file that has a declared volume's present contents, unless that is its own. */
export function topOf(host: Host, volume: Reference | undefined): Layer | undefined {
  const record = indexOf(host).byIncarnation.get(volume?.incarnation ?? '');
  // A volume that this apply has moved is still recorded with its old files.
  return record?.kept || record?.id === volume?.$to ? layersOf(record)[0] : undefined;
}

/** The references to the base of the volume `id`, to the base of that, and so on, as far as the state knows them. */
export function basesOf(host: Host, id: string): Reference[] {
  const bases: Reference[] = [];
  const baseOf = (path: string) => volumeWithFile(host, path)?.spec.base;
  for (let base = baseOf(id); isReference(base) && !bases.includes(base); base = baseOf(base.$to)) bases.push(base);
  return bases;
}
