/**
 * Tells a recorded volume from a later one at the same path. libvirt shows no inode and no time of creation. So a
 * generated name holds the token, a new qcow2 has it in its header, and any other volume must be as it was left.
 */
import { formatSize, MiB } from '../../../../util/units.ts';
import type { PoolHandle } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';
import { writersOf } from '../shared/recorded.ts';
import type { TrackedVolume } from './contexts.ts';
import { trueCapacity, type VolumeFacts } from './find.ts';
import { readStamp } from './header.ts';
import { wasFilled } from './unfinished.ts';

/** Formats round a size up, and LVM rounds it to whole extents. */
const ROUNDING_BYTES = { file: MiB, block: 256 * MiB };

export function isRoundedFrom(wanted: number, capacity: number, block = false): boolean {
  return capacity >= wanted && capacity - wanted < ROUNDING_BYTES[block ? 'block' : 'file'];
}

export function createdFormat({ spec, notes }: TrackedVolume): string | undefined {
  return spec.format ?? notes.format;
}

/** Whether it is made empty, and gets its content and its size in a later step. */
export function isFilledLater({ spec, spare }: Pick<TrackedVolume, 'spec' | 'spare'>): boolean {
  return spare === 'copy' || [spec.image, spec.clone, spec.from_machine].some((field) => field !== undefined);
}

/** Says how the volume differs from what vmctl left. Asks the host nothing. */
function differenceIn(object: TrackedVolume, pool: PoolHandle, facts: VolumeFacts): string | undefined {
  const { spec, notes, formerSpecs } = object;
  if (notes.poolUuid !== undefined && ![notes.poolUuid, spec.pool?.$to].includes(pool.uuid))
    return `its pool "${pool.name}" has another UUID than the one that it was created in`;
  if (isFilledLater(object) && !wasFilled(object)) return undefined;
  const format = createdFormat(object);
  if (format === 'qcow2' && facts.format !== format) return `it is ${facts.format}, not ${format}`;
  if (notes.stamp !== undefined && facts.isVersion2) return 'it is a qcow2 of version 2, not 3';
  // An image that was not grown has whatever size its source had.
  if (isFilledLater(object) && !object.done.includes('resize')) return undefined;
  const sizes = formerSpecs.flatMap(({ size }) => size ?? []);
  const capacity = trueCapacity(facts, format);
  const rounded = facts.block || notes.rounded;
  if (sizes[0] === undefined || sizes.some((size) => isRoundedFrom(size, capacity, rounded))) return undefined;
  return `its size is ${formatSize(capacity)}, not ${formatSize(sizes[0])}`;
}

/** Whether it is certainly another volume. Reading a stamp is slow, so that is done only if something else differs. */
export async function isAnother(host: Host, object: TrackedVolume, pool: PoolHandle, facts: VolumeFacts) {
  const { stamp } = object.notes;
  if (stamp === undefined || !differenceIn(object, pool, facts)) return false;
  return (await readStamp(host, facts.handle)) !== stamp;
}

/** The check before a delete. Returns why the volume may be somebody else's, and what to do. */
export async function doubtAbout(host: Host, object: TrackedVolume, pool: PoolHandle, facts: VolumeFacts) {
  const { spec, notes, mark } = object;
  if (spec.name === undefined || notes.vacated) return undefined;
  let why: string | undefined;
  if (notes.stamp !== undefined) {
    if ((await readStamp(host, facts.handle)) !== notes.stamp)
      why = 'its header lacks the token that vmctl wrote there';
  } else if (writersOf(host, facts.path).length === 0) why = differenceIn(object, pool, facts);
  return (
    why && {
      message: `${facts.path} may not be the volume that this state created: ${why}`,
      remedy: `Run "vmctl state rm ${mark.address}" to leave it on the host. If it is yours, you can then import it again, or delete it with virsh.`,
    }
  );
}
