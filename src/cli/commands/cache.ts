import { type CachedImage, listCache, pruneCache } from '../../toolkit/images/prune.ts';
import { cacheDirectory } from '../../util/directories.ts';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import { roughSize } from '../../util/units.ts';
import type { Handler } from '../definitions/command.ts';

const DAY_MS = 86_400_000;

function toJson({ source, sha256, format, fileBytes, diskBytes, usedAt, path }: CachedImage) {
  const last_used = new Date(usedAt).toISOString();
  return { source, sha256, format, bytes: fileBytes, disk_bytes: diskBytes, last_used, path };
}

function toLine({ source, sha256, format, diskBytes, usedAt }: CachedImage): string {
  const day = new Date(usedAt).toISOString().slice(0, 10);
  return [sha256.slice(0, 12), format.padEnd(8), roughSize(diskBytes).padStart(10), day, source].join('  ');
}

function throwAsUserError(error: unknown): never {
  if (!codeOf(error)) throw error;
  throw new UserError(`cannot use the cache: ${messageOf(error)}`, 'Check VMCTL_CACHE_DIR and its permissions.');
}

export const list: Handler = async ({ options, out, err }) => {
  const images = await listCache().catch(throwAsUserError);
  if (options.json) out.json(images.map(toJson));
  else if (images.length === 0) err.prose(`There is no image in ${cacheDirectory()}.`);
  else for (const image of images) out.line(toLine(image));
  return undefined;
};

export const prune: Handler<{ all?: boolean; unusedDays: number }> = async ({ options, out, err, signal }) => {
  const cutoff = options.all ? Number.POSITIVE_INFINITY : Date.now() - options.unusedDays * DAY_MS;
  const hint = setTimeout(() => err.prose('Waiting for any download that is running.'), 2000);
  const { removed, freedBytes } = await pruneCache(cutoff, signal)
    .catch(throwAsUserError)
    .finally(() => clearTimeout(hint));
  if (options.json) out.json({ removed: removed.map(toJson), freed_bytes: freedBytes });
  else {
    for (const image of removed) out.line(toLine(image));
    out.line(
      `Removed ${removed.length} ${removed.length === 1 ? 'image' : 'images'}, and freed ${roughSize(freedBytes)}.`,
    );
  }
  return undefined;
};
