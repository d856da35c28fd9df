/** libvirt reaches a file of its host only as a volume, so the file's folder is a pool for the length of the work. */
import { createHash } from 'node:crypto';
import { retryFor } from '../../../../util/wait.ts';
import { element, serialise } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { LibvirtError, unlessMissing, unlessRefused } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools, type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';

/** Another process may start or stop the same pool meanwhile. */
const RACE_MS = 2000;
const WITH_BUILD = 1;

async function tryInFolder<T>(
  client: LibvirtClient,
  folder: string,
  work: (pool: PoolHandle) => Promise<T>,
  build: boolean,
) {
  // The name follows from the folder, so the next use removes a pool that a killed one has left.
  const name = `vmctl-logs-${createHash('sha256').update(folder).digest('hex').slice(0, 8)}`;
  const xml = serialise(
    element('pool', { type: 'dir' }, element('name', {}, name), element('target', {}, element('path', {}, folder))),
  );
  const existing = await unlessMissing(client.call(pools.byFolder, folder));
  const pool = existing ?? (await client.call(pools.startTransient, { xml, flags: build ? WITH_BUILD : 0 }));
  try {
    if (existing) await unlessRefused(client.call(pools.refresh, { pool, flags: 0 }));
    return await work(pool);
  } finally {
    if (pool.name === name) await unlessRefused(client.call(pools.stop, pool));
  }
}

/** `work` must be safe to repeat. With `build`, the folder is made if it is missing. */
export function inFolder<T>(
  client: LibvirtClient,
  folder: string,
  work: (pool: PoolHandle) => Promise<T>,
  { build = false } = {},
): Promise<T> {
  const attempt = () => client.folderPools.run(() => tryInFolder(client, folder, work, build));
  return retryFor(RACE_MS, attempt, (error) => error instanceof LibvirtError);
}

/** Undefined if there is no such file. Throws if it is the pool that has gone. */
export async function fileIn(client: LibvirtClient, pool: PoolHandle, name: string): Promise<VolumeHandle | undefined> {
  const volume = await unlessMissing(client.call(volumes.byName, { pool, name }));
  if (!volume) await client.call(pools.info, pool);
  return volume;
}
