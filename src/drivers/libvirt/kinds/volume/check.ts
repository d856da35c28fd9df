/** Checks a planned volume against the host. */

import { known, nameOf, type Reference } from '../../../../sdk/index.ts';
import { formatSize, roughSize } from '../../../../util/units.ts';
import { type PoolHandle, pools } from '../../api/rpc/procedures.ts';
import { isLogical } from '../pool/operations.ts';
import { findUndeclared, isUndeclared } from '../shared/checks.ts';
import { findByNameOrUuid, resolveObject } from '../shared/lookup.ts';
import { describeUsers, domainsUsing, overlaysOn } from '../shared/usage.ts';
import type { VolumeCheckContext } from './contexts.ts';
import { resolveVolume, type VolumeFacts } from './find.ts';
import { IN_USE_REMEDY } from './guard.ts';
import { locate } from './observe.ts';

const POOL_RUNNING = 2;

async function checkUnused(context: VolumeCheckContext): Promise<void> {
  const { object, leaving } = context;
  const found = object && (await locate(context, object));
  if (!found || 'hidden' in found) return;
  const [machines, overlays] = await Promise.all([
    domainsUsing(context, found.facts),
    overlaysOn(context, found.facts.path),
  ]);
  // A domain of this state may detach the volume in the same apply. If it does not, the delete step refuses.
  const staying = machines.filter(({ domain, mark }) => !leaving.has(domain.uuid) && mark?.state !== object.mark.state);
  const users = describeUsers(
    staying,
    overlays.filter(({ path }) => !leaving.has(path)),
  );
  if (users)
    context.refuse({
      path: [],
      message: `${found.facts.path} cannot be deleted: it is used by ${users}`,
      remedy: IN_USE_REMEDY,
    });
}

async function checkRoom(
  context: VolumeCheckContext,
  pool: PoolHandle,
  original: VolumeFacts | undefined,
): Promise<void> {
  const { spec, action, object } = context;
  const { state, available } = await context.once(`room ${pool.uuid}`, () => context.client.call(pools.info, pool));
  if (state !== POOL_RUNNING) {
    const remedy = `Run "virsh pool-start ${pool.name}" on the host.`;
    if (isUndeclared(spec.pool))
      context.refuse({ path: ['pool'], message: `the pool "${pool.name}" is not active`, remedy });
    return;
  }
  const logical = await isLogical(context, pool);
  if (logical && action === 'update') {
    const remedy = 'Run lvextend on the host first.';
    return context.refuse({ path: ['size'], message: 'libvirt cannot grow a logical volume', remedy });
  }
  if (logical && spec.format === 'qcow2') {
    const remedy = 'Set "format: raw", and use clone instead of base.';
    return context.refuse({
      path: ['format'],
      message: `the logical pool "${pool.name}" holds raw volumes only`,
      remedy,
    });
  }
  const bytes = (known(spec.size) ?? original?.capacityBytes ?? 0) - Number(object?.attributes.capacity ?? 0);
  if (bytes <= available) return;
  const message = `it may take ${roughSize(bytes)}, and the pool "${pool.name}" has ${roughSize(available)} free`;
  const atOnce = logical || (spec.clone !== undefined && (original?.allocatedBytes ?? 0) > available);
  if (atOnce) context.refuse({ path: ['size'], message, remedy: 'Make room, or choose another pool.' });
  else context.warn({ path: ['size'], message, remedy: 'It starts small, but its guest is paused if the pool fills.' });
}

export async function check(context: VolumeCheckContext): Promise<void> {
  const { spec, action } = context;
  if (action === 'delete') return checkUnused(context);
  if (!context.changed('size')) return;
  const field = spec.clone ? 'clone' : 'base';
  const original =
    action === 'update' || !(spec.base_pool === undefined || isUndeclared(spec.base_pool))
      ? undefined
      : await findUndeclared(context, [field], spec[field], (from) =>
          resolveVolume(context, from, spec.base_pool as Reference | undefined),
        );
  const size = known(spec.size);
  if (original && size !== undefined && size < original.capacityBytes) {
    const message = `size is less than the ${formatSize(original.capacityBytes)} of its ${field}`;
    context.refuse({ path: ['size'], message, remedy: 'Raise it, or leave it out.' });
  }
  const declared = known(spec.pool);
  const name = declared ? known(nameOf(declared)) : original?.handle.pool;
  const pool = isUndeclared(spec.pool)
    ? await findUndeclared(context, ['pool'], spec.pool, (given) => resolveObject(context, pools, 'pool', given))
    : name !== undefined && (await findByNameOrUuid(context, pools, name));
  if (pool) await checkRoom(context, pool, original);
}
