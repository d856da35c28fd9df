/** Checks a planned volume against the host. */

import { hasUnknown, isReference, known, nameOf } from '../../../../sdk/index.ts';
import { formatSize, roughSize } from '../../../../util/units.ts';
import { howToStart } from '../../api/remedies.ts';
import { type PoolHandle, pools } from '../../api/rpc/procedures.ts';
import { readPool } from '../pool/operations.ts';
import { findUndeclared, isUndeclared } from '../shared/checks.ts';
import { findByNameOrUuid, resolveObject } from '../shared/lookup.ts';
import { topOf, volumeWithFile } from '../shared/recorded.ts';
import { describeUsers, domainsWriting } from '../shared/usage.ts';
import { findDisk } from './capture/disk.ts';
import { contentsOf, strayCopies } from './chain/contents.ts';
import type { VolumeCheckContext } from './contexts.ts';
import { holdsRawOnly } from './definition.ts';
import { checkNotMoved } from './elsewhere.ts';
import { lacksSize, NEEDS_SIZE } from './fields.ts';
import { findFile } from './files.ts';
import { resolveVolume, type VolumeFacts } from './find.ts';
import { beingWritten, IN_USE_REMEDY, usersOf } from './guard.ts';
import { doubtAbout } from './incarnation.ts';
import { followsItsBase } from './move/users.ts';
import { locate } from './observe.ts';
import { checkGrowth } from './resize.ts';
import { checkMove, refuseIfKept } from './trash/check.ts';

const POOL_RUNNING = 2;
export const FOLDER_POOLS = ['dir', 'fs', 'netfs', 'vstorage'];
const DEVICE_POOLS = ['zfs', 'disk'];

async function checkDeletable(context: VolumeCheckContext): Promise<void> {
  const { object, leaving } = context;
  if (!object) return;
  const located = await locate(context, object);
  const found = located && 'facts' in located ? located : undefined;
  const doubt = found && (await doubtAbout(context, object, found.pool, found.facts));
  if (doubt) return context.refuse({ path: [], ...doubt });
  if (object.kept && context.vacates) return checkMove(context, true);
  const { files, unseen } = await contentsOf(context, object, found?.facts);
  for (const path of unseen) {
    const message = `${path} has its data, but is in no active pool, so that file stays on the host`;
    context.warn({ path: [], message, remedy: 'Remove it by hand afterwards.' });
  }
  for (const path of await strayCopies(context, object, files)) {
    const message = `${path} is named after it, but is not in its chain, so that file stays on the host`;
    context.warn({ path: [], message, remedy: 'Remove it by hand afterwards, unless it is a backup.' });
  }
  const { machines, overlays } = await usersOf(context, files);
  // A domain of this state may detach the volume in the same apply. If it does not, the delete step refuses.
  const staying = machines.filter(({ domain }) => !context.tracks('libvirt.domain', domain.uuid));
  const letsGo = (overlay: VolumeFacts) =>
    leaving.has(volumeWithFile(context, overlay.path)?.id ?? overlay.path) ||
    (object.spare === 'source' && followsItsBase(context, overlay));
  const users = describeUsers(
    staying,
    overlays.filter((overlay) => !letsGo(overlay)),
  );
  const message = `${object.id} cannot be ${context.keeps ? 'moved to the trash' : 'deleted'}: it is used by ${users}`;
  if (users) context.refuse({ path: [], message, remedy: IN_USE_REMEDY });
  else if (context.vacates) await checkMove(context, true);
}

/** A copy of a disk that is being written is inconsistent, and each write to a base corrupts its overlays. */
async function checkNotWritten(context: VolumeCheckContext, field: 'base' | 'clone', original: VolumeFacts) {
  const writers = await domainsWriting(context, original);
  const running = writers.find(({ live }) => live);
  const stopped = writers.find(({ domain }) => !context.leaving.has(domain.uuid));
  if (running) {
    // The plan may stop that domain first. If it does not, the create refuses.
    const mayStop = context.followsChange(field) && context.tracks('libvirt.domain', running.domain.uuid);
    (mayStop ? context.warn : context.refuse)({ path: [field], ...beingWritten(running, original, field) });
  } else if (stopped && field === 'base') {
    const message = `the domain "${stopped.domain.name}" writes to ${original.path} when it runs, which corrupts overlays`;
    context.warn({ path: [field], message, remedy: 'Never start that domain, or use clone instead of base.' });
  }
}

/** The base or the volume to clone, if it exists already. */
async function findOriginal(context: VolumeCheckContext, field: 'base' | 'clone'): Promise<VolumeFacts | undefined> {
  const { [field]: from, base_pool } = context.spec;
  if (isReference(from) && from.incarnation && typeof from.$to === 'string') {
    const file = await findFile(context, topOf(context, from)?.path ?? from.$to);
    return typeof file === 'object' ? file : undefined;
  }
  if (base_pool !== undefined && !isUndeclared(base_pool)) return undefined;
  return findUndeclared(context, [field], from, (given) => resolveVolume(context, given, base_pool));
}

/** Such a pool cannot hold a qcow2, or grow with an upload. Only one of devices gives a volume a path for a domain. */
function checkOtherPool({ spec, action, refuse, warn }: VolumeCheckContext, pool: PoolHandle, type: string): void {
  if (action === 'update') return;
  const mayWork = spec.format === 'raw' && (spec.name !== undefined || DEVICE_POOLS.includes(type));
  (mayWork ? warn : refuse)({
    path: ['pool'],
    message: `the pool "${pool.name}" is of type ${type}, which vmctl does not support`,
    remedy:
      'Choose a pool of type dir, fs, netfs or logical. Or make the volume by hand, and attach it with xml_patch.',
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
    const remedy = howToStart(context.client, 'pool', pool.name);
    if (isUndeclared(spec.pool))
      context.refuse({ path: ['pool'], message: `the pool "${pool.name}" is not active`, remedy });
    return;
  }
  const { type = '' } = (await readPool(context, pool)).attributes;
  const logical = type === 'logical';
  if (!logical && !FOLDER_POOLS.includes(type)) return checkOtherPool(context, pool, type);
  // lvextend has taken the room already.
  if (logical && action === 'update') return;
  if (logical && spec.format === 'qcow2') {
    const { message, remedy } = holdsRawOnly(pool, 'Set "format: raw", and use clone instead of base.');
    return context.refuse({ path: ['format'], message, remedy });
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
  if (action === 'delete') return checkDeletable(context);
  if (context.object?.kept) await checkMove(context, false);
  if (context.vanished) await checkNotMoved(context, context.vanished);
  const isMadeAnew = action !== 'update' && !context.arrives;
  // A golden image has no size once its from_machine has been dropped, so only the plan can tell that one is missing.
  if (isMadeAnew && spec.name !== undefined && lacksSize(spec)) return context.refuse(NEEDS_SIZE);
  if (isMadeAnew && !hasUnknown(spec.from_disk))
    await findUndeclared(context, ['from_machine'], spec.from_machine, (given) =>
      findDisk(context, given, known(spec.from_disk)),
    );
  if (!context.changed('size')) return;
  const field = spec.clone ? 'clone' : 'base';
  // The copy that a move makes has the data of its base or clone, if the host lacks that.
  const found = isMadeAnew ? await findOriginal(context, field) : undefined;
  if (found && isUndeclared(spec[field])) refuseIfKept(context, [field], found);
  if (found) await checkNotWritten(context, field, found);
  if (action === 'update' && context.object?.id !== undefined) await checkGrowth(context, context.object);
  // A declared volume may be resized by this plan.
  const original = isUndeclared(spec[field]) ? found : undefined;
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
