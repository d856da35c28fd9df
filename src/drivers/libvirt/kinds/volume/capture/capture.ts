/** Fills a volume with all that a domain sees of one disk, so that it needs neither that disk nor its base afterwards. */
import { type Reference, referenceTo } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { formatSize } from '../../../../../util/units.ts';
import { attributeAt, find } from '../../../../../util/xml.ts';
import { blockJobs, domains, type PoolHandle, type VolumeHandle, volumes } from '../../../api/rpc/procedures.ts';
import { freeze } from '../../domain/snapshots/freeze.ts';
import { sourceOf } from '../../domain/xml/identity.ts';
import { isLogical } from '../../pool/operations.ts';
import { deleteFile } from '../bytes.ts';
import type { VolumeCreateContext } from '../contexts.ts';
import { choosePool, fillOnce, makeVolume, mayBeOlder, stamp } from '../create.ts';
import { definition, type Shape } from '../definition.ts';
import { findFile } from '../files.ts';
import { readVolume, refuseIfMisprobed, resolveVolume } from '../find.ts';
import { showingGrowth } from '../move/flatten.ts';
import { domainLock, endMirror, mirror, type RunningDisk } from '../move/mirror.ts';
import { grow } from '../resize.ts';
import { refuseIfChanged } from '../trash/copy.ts';
import { createFlag } from '../unfinished.ts';
import { findDisk } from './disk.ts';

const AS_AFTER_A_POWER_CUT = 'so the image lacks whatever the guest had not yet written to its disk';

/** A capture starts over as a whole, and a create would skip the steps of it that had finished once. */
function asOneStep(context: VolumeCreateContext): VolumeCreateContext {
  return Object.create(context, { step: { value: (_: string, work: () => Promise<unknown>) => work() } });
}

/** The copy is of the moment at which its block job ends. Only for that moment are the file systems frozen. */
async function copyRunning(
  context: VolumeCreateContext,
  disk: RunningDisk,
  pool: PoolHandle,
  name: string,
  shape: Shape,
) {
  const { client } = context;
  const { domain, target } = disk;
  const file = await readVolume(
    context,
    await client.call(volumes.create, { pool, xml: definition(name, shape), flags: 0 }),
  );
  if (!file) throw new UserError(`the volume "${name}" is gone`, 'Apply again.');
  try {
    await mirror(context, disk, { file, format: shape.format }, false);
    if (!(await freeze(context, domain)))
      context.notice(`No guest agent froze the file systems of "${domain.name}", ${AS_AFTER_A_POWER_CUT}.`);
    await client.call(blockJobs.end, { domain, target, flags: 0 });
  } finally {
    await endMirror(context);
  }
}

async function findFileOf(context: VolumeCreateContext, { device, domain }: RunningDisk) {
  const { pool, volume } = find(device, 'source')?.attributes ?? {};
  if (pool && volume) return resolveVolume(context, referenceTo(volume), referenceTo(pool));
  const file = await findFile(context, sourceOf(device) ?? '');
  if (typeof file === 'object') return file;
  const message = `${sourceOf(device) ?? 'the disk'} is in no active pool`;
  throw new UserError(message, `Define a pool for its folder, or start the domain "${domain.name}".`);
}

async function copyStopped(
  context: VolumeCreateContext,
  disk: RunningDisk,
  pool: PoolHandle,
  volume: VolumeHandle,
  shape: Shape,
) {
  const { client, signal } = context;
  const { domain, device } = disk;
  const file = await findFileOf(context, disk);
  refuseIfMisprobed(file, attributeAt(device, 'driver', 'type'), `Start the domain "${domain.name}" first.`);
  if (await client.call(domains.hasSavedMemory, { domain, flags: 0 }))
    context.notice(`"${domain.name}" has saved memory, ${AS_AFTER_A_POWER_CUT}.`);
  const request = { pool, xml: definition(volume.name, shape), original: file.handle, flags: 0 };
  await showingGrowth(context, volume, undefined, client.callWithoutTimeout(volumes.copy, request, signal));
  await refuseIfChanged(context, file);
}

export async function capture(context: VolumeCreateContext, machine: Reference): Promise<void> {
  const { spec, client } = context;
  const { domain, target } = await findDisk(context, machine, spec.from_disk);
  const { capacity } = await client.call(domains.diskInfo, { domain, target, flags: 0 });
  if (spec.size !== undefined && spec.size < capacity)
    throw new UserError(`size is less than the ${formatSize(capacity)} of the disk`, 'Raise it, or leave it out.');
  const pool = await choosePool(context, undefined);
  const block = await isLogical(context, pool);
  // A logical volume cannot be grown afterwards.
  const shape = { bytes: block ? (spec.size ?? capacity) : capacity, format: spec.format ?? 'qcow2', block };
  if (!mayBeOlder(context)) await context.note({ flagged: true, poolUuid: pool.uuid });
  const volume = await makeVolume(context, pool, shape, true);
  const write = async () => {
    const within = asOneStep(context);
    await createFlag(within, pool);
    await endMirror(within);
    await within.note({ stamp: undefined });
    await deleteFile(within, volume);
    const disk = await findDisk(within, machine, spec.from_disk);
    if (disk.domain.id === -1) await copyStopped(within, disk, pool, volume, shape);
    else await copyRunning(within, disk, pool, volume.name, shape);
    if (shape.format === 'qcow2') await stamp(within, pool, volume);
  };
  // A disk takes one block job at a time, and a guest one freeze.
  await context.withLocks(domainLock(domain), () =>
    fillOnce(context, pool, volume, { step: 'copy', leastBytes: 1, write }),
  );
  if (spec.size !== undefined && spec.size > shape.bytes) await grow(context, pool, volume, spec.size);
}
