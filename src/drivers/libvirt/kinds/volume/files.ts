/** Finds files that were made without the storage API, as those of snapshots are. A pool lists them after a refresh. */

import { dirname } from 'node:path';
import { nameOf, type Reference } from '../../../../sdk/index.ts';
import { UserError } from '../../../../util/errors.ts';
import { textAt } from '../../../../util/xml.ts';
import { unlessMissing, unlessRefused } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools, volumes } from '../../api/rpc/procedures.ts';
import { readPool } from '../pool/operations.ts';
import { type Host, listing } from '../shared/lookup.ts';
import { topOf } from '../shared/recorded.ts';
import { ACTIVE_POOLS, readVolume, resolveVolume, type VolumeFacts } from './find.ts';

/** It changes only libvirt's list of files, so a plan may do it. A pool that is busy with a copy refuses. */
export async function refreshPool(host: Host, pool: PoolHandle): Promise<void> {
  const refresh = () => host.client.call(pools.refresh, { pool, flags: 0 });
  await host.once(`refresh ${pool.uuid}`, () => unlessRefused(refresh()));
}

async function poolAt(host: Host, folder: string): Promise<PoolHandle | undefined> {
  for (const pool of (await listing(host, pools, ACTIVE_POOLS)).all)
    if (textAt(await unlessMissing(readPool(host, pool)), 'target/path') === folder) return pool;
  return undefined;
}

/** Returns undefined if the file is gone, and `unseen` if it is in no active pool, so that libvirt cannot tell. */
export async function findFile(host: Host, path: string): Promise<VolumeFacts | undefined | 'unseen'> {
  const lookUp = async () => {
    const handle = await unlessMissing(host.client.call(volumes.byPath, path));
    return handle && readVolume(host, handle);
  };
  // A plan refreshes first, since libvirt also keeps the backing file that it saw last.
  const listed = host.bulk ? undefined : await lookUp();
  if (listed) return listed;
  const pool = await poolAt(host, dirname(path));
  if (pool) await refreshPool(host, pool);
  return (await lookUp()) ?? (pool ? undefined : 'unseen');
}

/** Like `resolveVolume`, but returns the file that has the volume's present contents. */
export async function resolveTop(host: Host, volume: Reference, pool: Reference | undefined): Promise<VolumeFacts> {
  const top = topOf(host, volume);
  if (!top) return resolveVolume(host, volume, pool);
  const file = await findFile(host, top.path);
  if (typeof file === 'object') return file;
  const message = `the data of ${nameOf(volume)} is in ${top.path}, which is in no active pool`;
  throw new UserError(message, 'Define a pool for its folder, and start it.');
}
