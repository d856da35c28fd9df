/** While a kept volume moves between its own name and its trash name, it has a spare file under the other of the two. */
import type { PoolHandle } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import type { TrackedVolume } from '../contexts.ts';
import { findVolume, type VolumeFacts } from '../find.ts';
import { fingerprintOf } from './copy.ts';
import { vacatedName } from './names.ts';

/** The `spare` note for a copy that has not been verified. */
export const UNVERIFIED = 'unverified';

export function otherName(object: TrackedVolume): string {
  return object.notes.vacated ? (object.spec.name ?? '') : vacatedName(object);
}

/** Once the original has been deleted, a file with its name is somebody else's. */
export async function findSpare(host: Host, object: TrackedVolume, pool: PoolHandle): Promise<VolumeFacts | undefined> {
  const { spare, vacated } = object.notes;
  const file = spare !== undefined && (await findVolume(host, pool, otherName(object)));
  if (typeof file !== 'object') return undefined;
  return !vacated || spare === UNVERIFIED || spare === fingerprintOf(file) ? file : undefined;
}
