/** Compares two files, which may be on two hosts. libvirt has no checksums, so both are read by the client. */
import { progressMeter } from '../../../../../toolkit/images/extents.ts';
import { HostError } from '../../../../../util/errors.ts';
import { MiB } from '../../../../../util/units.ts';
import type { VolumeHandle } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { readVolume, type VolumeFacts } from '../find.ts';
import { refuseIfChanged } from '../trash/copy.ts';
import { lengthOf, type Range, type Reporter, runsOf, streams } from './stream.ts';

/** Reading a whole copy back takes longer than making it, so one with more data than this is sampled. */
const COMPARED_WHOLE_BYTES = 64 * MiB;
const SAMPLES = 8;
const SAMPLE_BYTES = MiB;

async function compareRange(
  [from, file]: readonly [Host, VolumeHandle],
  [to, other]: readonly [Reporter, VolumeHandle],
  range: Range,
  mostBytes = Number.POSITIVE_INFINITY,
): Promise<boolean> {
  const meter = progressMeter(range[1] - range[0], (text) => to.progress(`comparing ${other.name}: ${text}`));
  const [left, right] = [runsOf(from, file, range), runsOf(to, other, range)];
  try {
    for (let compared = 0; compared < mostBytes; ) {
      const [a, b] = await Promise.all([left.next(), right.next()]);
      if (a.done || b.done) return a.done === b.done;
      if (a.value.offset !== b.value.offset || !a.value.data.equals(b.value.data)) return false;
      compared += a.value.length;
      meter(a.value.offset + a.value.length - range[0]);
    }
    return true;
  } finally {
    await Promise.all([left.return(undefined), right.return(undefined)]);
  }
}

/** Whether the two have the same bytes in this range, or in the first `mostBytes` of its data. */
export const isSameRange: typeof compareRange = (...args) => streams.run(() => compareRange(...args));

async function isSameFile(from: Host, file: VolumeFacts, to: Reporter, volume: VolumeHandle): Promise<boolean> {
  const length = lengthOf(file);
  const copy = await readVolume(to, volume);
  if (!copy || (copy.block ? copy.capacityBytes < length : copy.fileBytes !== length)) return false;
  const isSame = (range: Range, mostBytes?: number) => isSameRange([from, file.handle], [to, volume], range, mostBytes);
  if (to.client.comparesAll || Math.min(length, file.allocatedBytes) <= COMPARED_WHOLE_BYTES)
    return isSame([0, length]);
  // Each sample is the first data from there on, so that none is spent on a hole.
  for (let at = 0; at < SAMPLES; at++)
    if (!(await isSame([Math.floor((length * at) / SAMPLES / MiB) * MiB, length], SAMPLE_BYTES))) return false;
  return isSame([length - SAMPLE_BYTES, length]);
}

/** Throws unless `volume` is an exact copy of `file`, and nothing has written to that since it was read. */
export async function verifyCopy(from: Host, file: VolumeFacts, to: Reporter, volume: VolumeHandle): Promise<void> {
  const isSame = await isSameFile(from, file, to, volume);
  await refuseIfChanged(from, file);
  const remedy = 'Check the free space and the disks of the target, and apply again.';
  if (!isSame) throw new HostError(`the copy of ${file.path} differs from it`, 'refused', remedy);
}
