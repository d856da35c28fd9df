import type { LockRequest } from '../../../../sdk/index.ts';
import { pathOf, type Route } from '../../api/route.ts';
import type { Host } from './scope.ts';

/** LXD's ETag check is not atomic with the write, so writers must take turns. */
export function lockOn({ client }: Host, route: Route, mode: LockRequest['mode'] = 'exclusive'): LockRequest {
  return { name: `lxd ${client.server.certificate_fingerprint} ${route.project ?? ''} ${pathOf(route)}`, mode };
}

/** The delete of an image and that of a pool both remove the unpacked image, and fail if the other was first. */
export function unpackedImagesLock(host: Host, mode: LockRequest['mode']): LockRequest {
  return lockOn(host, { path: ['unpacked-images'] }, mode);
}

/** Some instances hang if too many are unpacked and booted at once. */
export const SLOTS_PER_POOL = 6;
let nextSlot = 0;

/** The locks for heavy work in a pool. They keep the pool from changing, and take one of its slots. */
export function poolLocks(host: Host, pool: string | undefined): LockRequest[] {
  if (pool === undefined) return [];
  const slot = String(nextSlot++ % SLOTS_PER_POOL);
  return [lockOn(host, { path: ['storage-pools', pool] }, 'shared'), lockOn(host, { path: ['slots', pool, slot] })];
}
