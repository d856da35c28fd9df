/** Looks volumes up on the host, and reads them. */

import { basename, dirname } from 'node:path';
import { nameOf, type Reference } from '../../../../sdk/index.ts';
import { UserError } from '../../../../util/errors.ts';
import { attributeAt, type Element, find, textAt } from '../../../../util/xml.ts';
import { probePath } from '../../api/paths.ts';
import { howToStart } from '../../api/remedies.ts';
import { CODE, hasCode, unlessMissing, unlessRefused } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools, type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';
import { isLogical, readPool, refreshPool } from '../pool/operations.ts';
import { findByNameOrUuid, type Host, listing, resolveObject } from '../shared/lookup.ts';

export interface VolumeFacts {
  readonly handle: VolumeHandle;
  readonly path: string;
  readonly format: string;
  /** A qcow2 of version 2 has no bitmaps, and cannot grow while it has snapshots. */
  readonly isVersion2: boolean;
  /** That of a qcow2. */
  readonly clusterBytes: number | undefined;
  readonly capacityBytes: number;
  readonly allocatedBytes: number;
  readonly fileBytes: number;
  readonly modifiedAtSeconds: number;
  readonly backingPath: string | undefined;
  readonly backingFormat: string | undefined;
  /** It is a device, such as a logical volume, whose size says nothing of its content. */
  readonly block: boolean;
  /** libvirt's own key, which is a UUID for a logical volume. */
  readonly key: string;
  /** Its mode, owner and group. */
  readonly permissions: readonly Element[];
}

const INACTIVE_POOLS = 1;
export const ACTIVE_POOLS = 2;

/** The token in a file name that vmctl generated, or in that of a snapshot of such a file. */
export const tokenIn = (name: string) => /-([\da-f]{12})\./.exec(name)?.[1];

/** Returns undefined if the volume is gone, even if its file was removed without libvirt. */
export async function readVolume({ client }: Host, handle: VolumeHandle): Promise<VolumeFacts | undefined> {
  const xml = await unlessMissing(client.xml(volumes.xml, { volume: handle, flags: 0 }));
  return (
    xml && {
      handle,
      path: textAt(xml, 'target/path') ?? handle.key,
      format: attributeAt(xml, 'target/format', 'type') ?? 'raw',
      isVersion2: attributeAt(xml, 'target/format', 'type') === 'qcow2' && textAt(xml, 'target/compat') !== '1.1',
      clusterBytes: Number(textAt(xml, 'target/clusterSize')) || undefined,
      capacityBytes: Number(textAt(xml, 'capacity') ?? 0),
      allocatedBytes: Number(textAt(xml, 'allocation') ?? 0),
      fileBytes: Number(textAt(xml, 'physical') ?? 0),
      modifiedAtSeconds: Number(textAt(xml, 'target/timestamps/mtime') ?? 0),
      backingPath: textAt(xml, 'backingStore/path'),
      backingFormat: attributeAt(xml, 'backingStore/format', 'type')?.replace('iso', 'raw'),
      block: xml.attributes.type === 'block',
      key: textAt(xml, 'key') ?? handle.key,
      permissions: find(xml, 'target/permissions')?.children.filter(({ name }) => name !== 'label') ?? [],
    }
  );
}

const isPlain = (format: unknown) => format === 'raw' || format === 'iso';

/** Whether libvirt takes a raw volume for an image, because a guest has written an image's header to it. */
export function isMisprobed(facts: VolumeFacts, createdFormat: unknown): boolean {
  return isPlain(createdFormat) && !isPlain(facts.format) && !facts.block;
}

/** For a copy by libvirt, which goes by its own probe. */
export function refuseIfMisprobed(file: VolumeFacts, createdFormat: unknown, remedy: string): void {
  const message = `${file.path} is raw, but libvirt takes its content for ${file.format}, and would miscopy it`;
  if (isMisprobed(file, createdFormat)) throw new UserError(message, remedy);
}

export function trueCapacity(facts: VolumeFacts, createdFormat: unknown): number {
  return isMisprobed(facts, createdFormat) ? facts.fileBytes : facts.capacityBytes;
}

/** The key of each is its path. libvirt's own key of a logical volume is a UUID. */
export async function listVolumes(host: Host, pool: PoolHandle): Promise<VolumeHandle[]> {
  const all = await host.client.call(pools.volumes, { pool, wanted: 1, flags: 0 });
  if (all.every(({ key }) => key.startsWith('/')) || !(await isLogical(host, pool))) return all;
  const folder = await folderOf(host, pool);
  return all.map((handle) => ({ ...handle, key: `${folder}/${handle.name}` }));
}

export function volumesIn(host: Host, pool: PoolHandle): Promise<Map<string, VolumeHandle>> {
  return host.once(`volumes ${pool.uuid}`, async () => {
    const all = await listVolumes(host, pool);
    return new Map(all.map((handle) => [handle.name, handle]));
  });
}

/** Returns `inactive` if the pool is stopped, since libvirt then cannot tell whether the volume exists. */
export async function findVolume(
  host: Host,
  pool: PoolHandle,
  name: string,
): Promise<VolumeFacts | undefined | 'inactive'> {
  try {
    const handle = host.bulk
      ? (await volumesIn(host, pool)).get(name)
      : await unlessMissing(host.client.call(volumes.byName, { pool, name }));
    return handle && (await readVolume(host, handle));
  } catch (error) {
    if (hasCode(error, CODE.wrongState)) return 'inactive';
    throw error;
  }
}

async function folderOf(host: Host, pool: PoolHandle): Promise<string | undefined> {
  return textAt(await unlessMissing(readPool(host, pool)), 'target/path');
}

export async function poolAt(host: Host, folder: string): Promise<PoolHandle | undefined> {
  for (const pool of (await listing(host, pools, ACTIVE_POOLS)).all)
    if ((await folderOf(host, pool)) === folder) return pool;
  return undefined;
}

/** Reads a volume again, for what libvirt learns only at a refresh of its pool, such as the size of a logical volume. */
export async function readAfresh(host: Host, { handle }: VolumeFacts): Promise<VolumeFacts | undefined> {
  const pool = await findByNameOrUuid(host, pools, handle.pool);
  if (pool) await refreshPool(host, pool);
  return readVolume(host, handle);
}

/**
 * Finds a file that somebody has copied into the folder of a pool, which lists it only after a refresh. The pool is
 * refreshed only if the file is there, because a refresh that fails stops the pool.
 */
export async function findUnlisted(host: Host, pool: PoolHandle, name: string): Promise<VolumeFacts | undefined> {
  const folder = await folderOf(host, pool);
  if (!folder || (await probePath(host.client, `${folder}/${name}`)) !== 'file') return undefined;
  await refreshPool(host, pool);
  const handle = await unlessRefused(host.client.call(volumes.byName, { pool, name }));
  // The list that a plan shares is older than the refresh.
  if (handle && host.bulk) (await volumesIn(host, pool)).set(name, handle);
  return handle && readVolume(host, handle);
}

async function findAtPath(host: Host, path: string): Promise<VolumeFacts[]> {
  const handle = await unlessMissing(host.client.call(volumes.byPath, path));
  const pool = handle ? undefined : await poolAt(host, dirname(path));
  const found = handle ? await readVolume(host, handle) : pool && (await findUnlisted(host, pool, basename(path)));
  return found ? [found] : [];
}

async function findNamed(host: Host, name: string, given: Reference | undefined): Promise<VolumeFacts[]> {
  const named = given && (await resolveObject(host, pools, 'pool', given));
  const where = named ? [named] : (await listing(host, pools, ACTIVE_POOLS)).all;
  const listed = await Promise.all(where.map((pool) => findVolume(host, pool, name)));
  if (named && listed.includes('inactive'))
    throw new UserError(`the pool "${named.name}" is not active`, howToStart(host.client, 'pool', named.name));
  const found = listed.some(Boolean) ? listed : await Promise.all(where.map((pool) => findUnlisted(host, pool, name)));
  return found.filter((item) => typeof item === 'object');
}

/** Returns the volume that a reference names: by path, or by name in `pool` or in any pool. Throws if there is none. */
export async function resolveVolume(
  host: Host,
  reference: Reference,
  pool: Reference | undefined,
): Promise<VolumeFacts> {
  const text = reference.$to;
  const [only, ...others] = await (text.startsWith('/') ? findAtPath(host, text) : findNamed(host, text, pool));
  if (only && others.length === 0) return only;
  if (only)
    throw new UserError(`several pools have a volume "${text}"`, `Name the pool, or write the path: ${only.path}.`);
  const place = pool ? `pool "${nameOf(pool)}"` : 'no active pool';
  const [stopped] = pool ? [] : (await listing(host, pools, INACTIVE_POOLS)).all;
  const ifStopped = stopped
    ? ` It may be in the pool "${stopped.name}", which is not active. ${howToStart(host.client, 'pool', stopped.name)}`
    : '';
  throw new UserError(
    `${place} has ${pool ? 'no' : 'a'} volume "${text}"`,
    `Check its name with "virsh vol-list POOL".${ifStopped}`,
  );
}
