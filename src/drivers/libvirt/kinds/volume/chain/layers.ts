/** Follows a volume to the files that snapshots and block jobs have moved its disk to. */

import { basename, extname } from 'node:path';
import type { Reference } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { tolerating } from '../../../../../util/tolerate.ts';
import { attributeAt, type Element } from '../../../../../util/xml.ts';
import { unlessMissing, unlessRefused } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { readOutline } from '../../domain/outline.ts';
import { chainOf, labelDevices, managed, sourceOf, targetOf } from '../../domain/xml/identity.ts';
import { movedDisk } from '../../domain/xml/moved.ts';
import { findByUuid, type Host } from '../../shared/lookup.ts';
import { basesOf, type Layer, layersOf, volumeWithFile, writersOf } from '../../shared/recorded.ts';
import type { TrackedVolume } from '../contexts.ts';
import { findFile } from '../files.ts';
import { resolveVolume, tokenIn, type VolumeFacts } from '../find.ts';
import { readStamp } from '../header.ts';

export interface Stack {
  /** Top first. Empty while the volume's own file has its present contents. */
  readonly layers: readonly Layer[];
  /** That of the top. Undefined if it cannot be read. */
  readonly capacityBytes?: number;
  /** The name of the active pool that has the top. */
  readonly pool?: string;
}

interface DomainDisk {
  readonly domain: DomainHandle;
  readonly device: Element;
  readonly isMoved: boolean;
}

const UNMOVED: Stack = { layers: [] };

/** libvirt names a snapshot's file after the disk's, with the snapshot's name as its extension. */
export function isNamedAfter(path: string, original: string): boolean {
  return path.startsWith(`${original.slice(0, original.length - extname(original).length)}.`);
}

/** The disk that a domain of this state has this volume as, and whether it has moved to another file. */
async function findDisk(host: Host, id: string): Promise<DomainDisk | undefined> {
  let found: DomainDisk | undefined;
  for (const { domain: record, name } of writersOf(host, id)) {
    const domain = await findByUuid(host, domains, record.id ?? record.mark.token);
    const xml = domain && (await unlessMissing(readOutline(host, domain)));
    if (!domain || !xml) continue;
    const labelled = () => managed(xml, 'disk', 'own', 'vol').find((one) => one.name === name)?.device;
    if (!labelled()) labelDevices(xml, record.spec);
    const device = labelled();
    if (device && sourceOf(device) === id) found = { domain, device, isMoved: false };
    else if (device && movedDisk(host, record.formerSpecs, device)?.volume?.$to === id)
      return { domain, device, isMoved: true };
  }
  return found;
}

/** Undefined if its file is gone. */
async function capacityOf({ client }: Host, { domain, device }: DomainDisk): Promise<number | undefined> {
  const asking = client.call(domains.diskInfo, { domain, target: targetOf(device) ?? '', flags: 0 });
  return (await unlessRefused(asking))?.capacity;
}

/** The files below `top`, down to `id` if they reach it. A definition may show only some, so the pools are asked too. */
export async function backingChain(
  host: Host,
  top: Layer,
  id?: string,
  shown: readonly string[] = [],
): Promise<Layer[]> {
  const chain: Layer[] = [];
  for (let layer = top; layer.path !== id && layer.format === 'qcow2'; ) {
    const file = await findFile(host, layer.path);
    const facts = typeof file === 'object' ? file : undefined;
    const path = facts ? facts.backingPath : shown[chain.length + 1];
    if (path === undefined || [top, ...chain].some((above) => above.path === path)) break;
    layer = { path, format: facts?.backingFormat ?? 'qcow2' };
    chain.push(layer);
  }
  return chain;
}

function findBase(host: Host, { spec }: TrackedVolume, base: Reference | undefined) {
  const pool = base === spec.base ? spec.base_pool : undefined;
  return base && tolerating((error) => error instanceof UserError, resolveVolume(host, base, pool));
}

async function isBase(host: Host, object: TrackedVolume & { id: string }, own: VolumeFacts | undefined, path: string) {
  if (layersOf(object).some((layer) => layer.base && layer.path === path)) return true;
  const bases = basesOf(host, object.id);
  // Without the volume's own file, the chain starts at the last base that the state knows.
  const start = own?.path ?? (await findBase(host, object, bases.at(-1)))?.path;
  const below = start && bases.length > 0 ? await backingChain(host, { path: start, format: 'qcow2' }) : [];
  return [start, ...bases.map(({ $to }) => $to), ...below.map((layer) => layer.path)].includes(path);
}

/** Whether a file is known not to be this volume's, or has the token of another in its name or its header. */
async function isAnotherVolume(host: Host, object: TrackedVolume & { id: string }, { path, format }: Layer) {
  if (layersOf(object).some((layer) => layer.base && layer.path === path)) return true;
  const token = tokenIn(basename(path));
  // People put the date and time in the name of a copy, and that looks like a token.
  if (token && !/^20\d{10}$/.test(token)) return token !== tokenIn(basename(object.id));
  const file = format === 'qcow2' && (await findFile(host, path));
  if (typeof file !== 'object') return false;
  const stamp = await unlessRefused(readStamp(host, file.handle));
  return stamp !== undefined && stamp !== object.notes.stamp;
}

async function followDisk(
  host: Host,
  object: TrackedVolume & { id: string },
  own: VolumeFacts | undefined,
  disk: DomainDisk,
): Promise<Stack> {
  const { domain, device } = disk;
  const { id, attributes, mark } = object;
  const top = { path: sourceOf(device) ?? '', format: attributeAt(device, 'driver', 'type') ?? 'raw' };
  const capacityBytes = await capacityOf(host, disk);
  if (await isBase(host, object, own, top.path)) return { layers: [{ ...top, base: true }], capacityBytes };
  const below = await backingChain(host, top, id, chainOf(device));
  if (below.at(-1)?.path === id) return { layers: [top, ...below.slice(0, -1)], capacityBytes };
  const known = layersOf(object).flatMap(({ path, base }) => (base ? [] : path));
  const isFamiliar = ({ path }: Layer) =>
    known.includes(path) || isNamedAfter(path, id) || (!own && basename(path) === basename(id));
  // A copy may still stand on a shared base image, so only files that are named for this disk count as its own.
  const isOwn = (layer: Layer, at: number) =>
    (volumeWithFile(host, layer.path)?.id ?? id) === id &&
    (isFamiliar(layer) ||
      (object.spec.base === undefined && isNamedAfter(below[at - 1]?.path ?? top.path, layer.path)));
  const firstForeign = below.findIndex((layer, at) => !isOwn(layer, at));
  const layers = [top, ...below.slice(0, firstForeign < 0 ? undefined : firstForeign)];
  const looksLikeCopy = [top, ...below].some(isFamiliar) || capacityBytes === attributes.capacity;
  const foreign = layers.map((layer) => !known.includes(layer.path) && isAnotherVolume(host, object, layer));
  if (looksLikeCopy && !(await Promise.all(foreign)).includes(true)) return { layers, capacityBytes };
  host.notice(`${domain.name} has ${top.path} in place of ${mark.address}. It is no copy of that, and is left alone.`);
  // If its own file is gone, the disk is still followed, so that no blank takes the place of this file.
  return own ? UNMOVED : { layers: [{ ...top, base: true }], capacityBytes };
}

/** The layers that were last seen, which outlive the domain that showed them. */
async function recall(host: Host, object: TrackedVolume): Promise<Stack> {
  const layers = layersOf(object);
  const files = await Promise.all(layers.map(({ path }) => findFile(host, path)));
  // A delete takes the top first. It is kept in the list, so that the volume is not taken for intact.
  const at = object.deleting ? 0 : files.findIndex((file) => file !== undefined);
  if (layers.length === 0 || at < 0) return UNMOVED;
  const top = files[at];
  if (top !== 'unseen') return { layers: layers.slice(at), capacityBytes: top?.capacityBytes, pool: top?.handle.pool };
  const disk = await findDisk(host, object.id ?? '');
  const capacityBytes = disk && sourceOf(disk.device) === layers[at]?.path ? await capacityOf(host, disk) : undefined;
  return { layers: layers.slice(at), capacityBytes: capacityBytes ?? Number(object.attributes.capacity) };
}

/** Only a plan asks the domain. During an apply, it may already have another volume under the same disk name. */
export async function stackOf(host: Host, object: TrackedVolume, own: VolumeFacts | undefined): Promise<Stack> {
  const { id } = object;
  if (id === undefined || object.spare === 'copy') return UNMOVED;
  const disk = host.bulk && !object.spare ? await findDisk(host, id) : undefined;
  if (!disk) return recall(host, object);
  const stack = disk.isMoved ? await followDisk(host, { ...object, id }, own, disk) : UNMOVED;
  const top = stack.layers[0] && (await findFile(host, stack.layers[0].path));
  return typeof top === 'object' ? { ...stack, pool: top.handle.pool } : stack;
}
