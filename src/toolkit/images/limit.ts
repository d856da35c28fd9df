/** Bounds what one image may take in the cache, so that an endless stream or a compression bomb is stopped. */
import { statfs } from 'node:fs/promises';
import { cacheDirectory } from '../../util/directories.ts';
import { UserError } from '../../util/errors.ts';
import { formatSize, GiB, MiB, parseSize, roughSize } from '../../util/units.ts';
import { BadImage } from './probe/facts.ts';

const DEFAULT_LIMIT_BYTES = 64 * GiB;
/** The state is often on the same disk, and must stay writable. */
const RESERVE_BYTES = 128 * MiB;
const CHECK_SPACE_EVERY_BYTES = 32 * MiB;

/** Trying again would end the same way, so nothing of the image is kept. */
export class TooLarge extends BadImage {}

/** `size` is that of the disk to be made. A file may be larger than its disk, by its metadata and snapshots. */
export function limitFor(size: unknown): number {
  const text = process.env.VMCTL_IMAGE_LIMIT;
  if (!text) return typeof size === 'number' ? 2 * size + GiB : DEFAULT_LIMIT_BYTES;
  const bytes = parseSize(text);
  if (bytes) return bytes;
  throw new UserError(`VMCTL_IMAGE_LIMIT is "${text}", which is not a size`, 'Write it like 200GiB.');
}

/** Returns a function to call with the length that a file in the cache is about to reach. */
export function lengthGuard(limitBytes: number, verb: 'is' | 'unpacks to'): (length: number) => Promise<void> {
  let checkedAt = 0;
  return async (length) => {
    if (length > limitBytes) {
      const remedy = `If that is right, raise the limit, as in VMCTL_IMAGE_LIMIT=${Math.ceil(length / GiB) * 4}GiB.`;
      throw new TooLarge(`${verb} more than the limit of ${formatSize(limitBytes)}`, remedy);
    }
    if (Math.abs(length - checkedAt) < CHECK_SPACE_EVERY_BYTES) return;
    checkedAt = length;
    const { bavail, bsize, blocks } = await statfs(cacheDirectory());
    // Some network file systems report no size at all.
    if (blocks === 0 || bavail * bsize >= RESERVE_BYTES) return;
    throw new TooLarge(
      `does not fit in ${cacheDirectory()}, which has ${roughSize(bavail * bsize)} left`,
      'Make room with "vmctl cache prune", or set VMCTL_CACHE_DIR to a folder on a larger disk.',
    );
  };
}
