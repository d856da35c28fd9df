/** While a kept volume moves between its own name and its trash name, it has a spare file under the other of the two. */
import { KiB } from '../../../../../util/units.ts';
import { unlessRefused } from '../../../api/rpc/errors.ts';
import type { PoolHandle } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { readBytes } from '../bytes.ts';
import type { TrackedVolume } from '../contexts.ts';
import { findVolume, type VolumeFacts } from '../find.ts';
import { isRoundedFrom } from '../incarnation.ts';
import { fingerprintOf } from './copy.ts';
import { vacatedName } from './names.ts';

/** The `spare` note for a copy that has not been verified. */
export const UNVERIFIED = 'unverified';

export function otherName(object: TrackedVolume): string {
  return object.notes.vacated ? (object.spec.name ?? '') : vacatedName(object);
}

/** Enough for the superblock of any common file system. */
const HEAD_BYTES = 128 * KiB;

/** A copy to the user's own name may never have begun, and somebody may have taken that name since. */
async function mayBeCopy(host: Host, object: TrackedVolume, pool: PoolHandle, file: VolumeFacts): Promise<boolean> {
  const source = await findVolume(host, pool, vacatedName(object));
  if (typeof source !== 'object') return false;
  if (file.block) return isRoundedFrom(source.capacityBytes, file.capacityBytes, true);
  // libvirt refuses to read a volume that it is still copying into.
  const head = await unlessRefused(readBytes(host, file.handle, 0, HEAD_BYTES));
  const original = await readBytes(host, source.handle, 0, HEAD_BYTES);
  return head?.every((byte, at) => byte === 0 || byte === original[at]) ?? true;
}

/** Once the original has been deleted, a file with its name is somebody else's. */
export async function findSpare(host: Host, object: TrackedVolume, pool: PoolHandle): Promise<VolumeFacts | undefined> {
  const { spare, vacated } = object.notes;
  const file = spare !== undefined && (await findVolume(host, pool, otherName(object)));
  if (typeof file !== 'object') return undefined;
  if (!vacated) return file;
  const isOurs = spare === UNVERIFIED ? await mayBeCopy(host, object, pool, file) : spare === fingerprintOf(file);
  return isOurs ? file : undefined;
}
