/**
 * Merges a backing chain into one file. Only a host can do that, so the chain of another host is first streamed into
 * scratch files beside the copy, where a delete of the copy finds them.
 */
import { shortToken } from '../../../../../sdk/index.ts';
import { progressMeter } from '../../../../../toolkit/images/extents.ts';
import { unlessRefused } from '../../../api/rpc/errors.ts';
import { type PoolHandle, type VolumeHandle, volumes } from '../../../api/rpc/procedures.ts';
import { poolLock, refreshWhenFree } from '../../pool/operations.ts';
import { deleteFile } from '../bytes.ts';
import type { TrackedVolume, VolumeCopyContext, VolumeStepContext } from '../contexts.ts';
import { definition, type Shape } from '../definition.ts';
import { readVolume, refuseIfMisprobed } from '../find.ts';
import { writeBackingPath } from '../header.ts';
import { deleteNamed, refuseIfChanged } from '../trash/copy.ts';
import { verifyCopy } from './compare.ts';
import type { Chain } from './source.ts';
import { type Reporter, streamFile } from './stream.ts';

const REPORT_MS = 1000;

export const scratchFile = ({ mark }: Pick<TrackedVolume, 'mark'>, at: number) =>
  `vmctl-scratch-${shortToken(mark.token)}-${at}`;

export const scratchFiles = (object: Pick<TrackedVolume, 'mark' | 'notes'>) =>
  Array.from({ length: object.notes.scratch ?? 0 }, (_, at) => scratchFile(object, at));

export async function dropScratch(context: VolumeStepContext, pool: PoolHandle): Promise<void> {
  if (!context.object.notes.scratch) return;
  const work = async () => {
    for (const name of scratchFiles(context.object)) await deleteNamed(context, pool, name);
  };
  await context.step('delete scratch files', work, poolLock(pool, 'shared'));
  await context.note({ scratch: undefined });
}

/** libvirt says nothing of a copy on the host until it has ended, so the growth of the new file is reported. */
export async function showingGrowth<T>(
  host: Reporter,
  volume: VolumeHandle,
  bytes: number | undefined,
  work: Promise<T>,
) {
  const meter = progressMeter(bytes, (text) => host.progress(`copying to ${volume.name}: ${text}`));
  const report = async () =>
    meter(
      Math.min(bytes ?? Number.POSITIVE_INFINITY, (await unlessRefused(readVolume(host, volume)))?.allocatedBytes ?? 0),
    );
  // If the connection fails, `work` says so.
  const timer = setInterval(() => report().catch(() => {}), REPORT_MS);
  return work.finally(() => clearInterval(timer));
}

export const allocationOf = (chain: Chain) => chain.reduce((sum, { file }) => sum + file.allocatedBytes, 0);

/** Returns the top of the scratch chain. */
async function streamChain(context: VolumeCopyContext, pool: PoolHandle, chain: Chain): Promise<VolumeHandle> {
  await context.note({ scratch: chain.length });
  const made: VolumeHandle[] = [];
  const work = async () => {
    for (const [at, { file }] of chain.entries()) {
      const xml = definition(scratchFile(context.object, at), { bytes: 0, format: 'raw' });
      const volume = await context.client.call(volumes.create, { pool, xml, flags: 0 });
      await streamFile(context.source, file, context, volume);
      await verifyCopy(context.source, file, context, volume);
      const above = made.at(-1);
      if (above) await writeBackingPath(context, above, volume.key);
      made.push(volume);
    }
  };
  await context.step('stream chain', work, poolLock(pool, 'shared'));
  await context.step('probe chain', () => refreshWhenFree(context, pool), poolLock(pool, 'exclusive'));
  return made[0] as VolumeHandle;
}

/** Takes the place of the empty `volume`. Internal snapshots are lost. */
export async function flatten(
  context: VolumeCopyContext,
  pool: PoolHandle,
  volume: VolumeHandle,
  chain: Chain,
  shape: Shape,
): Promise<void> {
  const [{ file, format }] = chain;
  refuseIfMisprobed(file, format, `Convert it to ${shape.format} with qemu-img first.`);
  const original = context.sameHost ? file.handle : await streamChain(context, pool, chain);
  const work = async () => {
    await deleteFile(context, volume);
    const request = { pool, xml: definition(volume.name, shape), original, flags: 0 };
    const copying = context.client.callWithoutTimeout(volumes.copy, request, context.signal);
    await showingGrowth(context, volume, allocationOf(chain), copying);
    await refuseIfChanged(context.source, file);
  };
  await context.step('copy', work, poolLock(pool, 'shared'));
}
