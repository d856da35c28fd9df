/** Looks volumes up on the host, and reads them. */
import { nameOf, type Reference } from '../../../../sdk/index.ts';
import { UserError } from '../../../../util/errors.ts';
import { attributeAt, textAt } from '../../../../util/xml.ts';
import { CODE, hasCode, unlessMissing } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools, type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';
import { type Host, listing, resolveObject } from '../shared/lookup.ts';

export interface VolumeFacts {
  readonly handle: VolumeHandle;
  readonly path: string;
  readonly format: string;
  /** A qcow2 of version 2 has no bitmaps, and cannot grow while it has snapshots. */
  readonly isVersion2: boolean;
  readonly capacityBytes: number;
  readonly allocatedBytes: number;
  readonly fileBytes: number;
  readonly modifiedAtSeconds: number;
  readonly backingPath: string | undefined;
  readonly backingFormat: string | undefined;
  /** It is a device, such as a logical volume, whose size says nothing of its content. */
  readonly block: boolean;
}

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
      capacityBytes: Number(textAt(xml, 'capacity') ?? 0),
      allocatedBytes: Number(textAt(xml, 'allocation') ?? 0),
      fileBytes: Number(textAt(xml, 'physical') ?? 0),
      modifiedAtSeconds: Number(textAt(xml, 'target/timestamps/mtime') ?? 0),
      backingPath: textAt(xml, 'backingStore/path'),
      backingFormat: attributeAt(xml, 'backingStore/format', 'type')?.replace('iso', 'raw'),
      block: xml.attributes.type === 'block',
    }
  );
}

const isPlain = (format: unknown) => format === 'raw' || format === 'iso';

/** Whether libvirt takes a raw volume for an image, because a guest has written an image's header to it. */
export function isMisprobed(facts: VolumeFacts, createdFormat: unknown): boolean {
  return isPlain(createdFormat) && !isPlain(facts.format) && !facts.block;
}

export function trueCapacity(facts: VolumeFacts, createdFormat: unknown): number {
  return isMisprobed(facts, createdFormat) ? facts.fileBytes : facts.capacityBytes;
}

export function volumesIn(host: Host, pool: PoolHandle): Promise<Map<string, VolumeHandle>> {
  return host.once(`volumes ${pool.uuid}`, async () => {
    const all = await host.client.call(pools.volumes, { pool, wanted: 1, flags: 0 });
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

/** Returns the volume that a reference names: by path, or by name in `pool` or in any pool. Throws if there is none. */
export async function resolveVolume(
  host: Host,
  reference: Reference,
  pool: Reference | undefined,
): Promise<VolumeFacts> {
  const text = reference.$to;
  let found: (VolumeFacts | undefined | 'inactive')[];
  if (text.startsWith('/')) {
    const handle = await unlessMissing(host.client.call(volumes.byPath, text));
    found = [handle && (await readVolume(host, handle))];
  } else {
    const where = pool
      ? [await resolveObject(host, pools, 'pool', pool)]
      : (await listing(host, pools, ACTIVE_POOLS)).all;
    found = await Promise.all(where.map((handle) => findVolume(host, handle, text)));
  }
  const [only, ...others] = found.filter((item) => typeof item === 'object');
  if (only && others.length === 0) return only;
  if (only)
    throw new UserError(`several pools have a volume "${text}"`, `Name the pool, or write the path: ${only.path}.`);
  const place = pool ? `pool "${nameOf(pool)}"` : 'no active pool';
  throw new UserError(
    `${place} has ${pool ? 'no' : 'a'} volume "${text}"`,
    'Check its name with "virsh vol-list POOL".',
  );
}
