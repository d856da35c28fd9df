/** The calls on a pool that its own kind and the volume kinds share. */

import type { LockRequest, StepContext } from '../../../../sdk/index.ts';
import { retry } from '../../../../util/wait.ts';
import type { Element } from '../../../../util/xml.ts';
import { ensure, LibvirtError, unlessRefused } from '../../api/rpc/errors.ts';
import { type PoolHandle, pools } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';

/**
 * Work on volumes takes this lock shared. A refresh, start or stop takes it exclusively, since it fails beside such
 * work.
 */
export function poolLock({ uuid }: PoolHandle, mode: LockRequest['mode']): LockRequest[] {
  return [{ name: `libvirt pool ${uuid}`, mode }];
}

/** Retries while the pool is busy. Our locks do not cover the jobs of other users or other machines. */
export function whenNotBusy<T>({ signal }: Host, call: () => Promise<T>): Promise<T> {
  return retry(
    call,
    (error) => error instanceof LibvirtError && /asynchronous jobs|still (in use|being allocated)/.test(error.message),
    { signal },
  );
}

export function readPool(host: Host, pool: PoolHandle): Promise<Element> {
  return host.once(`pool ${pool.uuid}`, () => host.client.xml(pools.xml, { pool, flags: 0 }));
}

/** It changes only libvirt's list of files, so a plan may do it. A pool that is busy with a copy refuses. */
export async function refreshPool(host: Host, pool: PoolHandle): Promise<void> {
  const refresh = () => host.client.call(pools.refresh, { pool, flags: 0 });
  await host.once(`refresh ${pool.uuid}`, () => unlessRefused(refresh()));
}

export function refreshWhenFree(host: Host, pool: PoolHandle): Promise<void> {
  return whenNotBusy(host, () => host.client.call(pools.refresh, { pool, flags: 0 }));
}

/** A refresh as a step, for work that must not go on with what libvirt saw last. */
export function probe(context: Host & Pick<StepContext<unknown, unknown>, 'step'>, pool: PoolHandle): Promise<void> {
  return context.step('probe', () => refreshWhenFree(context, pool), poolLock(pool, 'exclusive'));
}

export async function isLogical(host: Host, pool: PoolHandle): Promise<boolean> {
  return (await readPool(host, pool)).attributes.type === 'logical';
}

export async function isActive({ client }: Host, handle: PoolHandle): Promise<boolean> {
  return (await client.call(pools.isActive, handle)) === 1;
}

export function startPool(host: Host, handle: PoolHandle): Promise<void> {
  return ensure(host.client.call(pools.start, { pool: handle, flags: 0 }), () => isActive(host, handle));
}

export function stop(host: Host, handle: PoolHandle): Promise<void> {
  const stopping = whenNotBusy(host, () => host.client.call(pools.stop, handle));
  return ensure(stopping, async () => !(await isActive(host, handle)));
}
