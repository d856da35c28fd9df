import { rm, stat } from 'node:fs/promises';
import { type CacheEntry, cacheEntry, cachePath, holdCache, WHOLE_CACHE } from './cache.ts';
import { savedDigestsDirectory } from './digest.ts';
import { filesIn, readJsonFile, unlessAbsent } from './files.ts';
import { upgradeCache, withoutFolders } from './upgrade.ts';

export interface CachedImage extends CacheEntry {
  readonly path: string;
  readonly fileBytes: number;
  /** The space that it takes up, which is less than `fileBytes` if the file is sparse. */
  readonly diskBytes: number;
}

async function imageOf(entryPath: string): Promise<CachedImage | undefined> {
  const entry = await readJsonFile(entryPath, cacheEntry);
  if (!entry) return undefined;
  const path = cachePath('blobs', entry.sha256);
  const facts = await stat(path).catch(unlessAbsent);
  return facts && { ...withoutFolders(entry), path, fileBytes: facts.size, diskBytes: facts.blocks * 512 };
}

/** Lists the cached images, most recently used first. */
export async function listCache(): Promise<CachedImage[]> {
  await upgradeCache();
  const images = await Promise.all((await filesIn(cachePath('entries'))).map(imageOf));
  return images.filter((image) => image !== undefined).sort((a, b) => b.usedAt - a.usedAt);
}

/** Removes the images last used before `cutoff`, and all unfinished files. It waits for running downloads. */
export async function pruneCache(cutoff: number, signal: AbortSignal) {
  const removed: CachedImage[] = [];
  let freedBytes = 0;
  await upgradeCache();
  await holdCache([{ name: WHOLE_CACHE, mode: 'exclusive' }], signal, async () => {
    const kept = new Set<string>();
    for (const path of await filesIn(cachePath('entries'))) {
      const image = await imageOf(path);
      if (image && image.usedAt >= cutoff) kept.add(image.path);
      else await rm(path, { force: true });
      if (image && image.usedAt < cutoff) removed.push(image);
    }
    for (const path of [...(await filesIn(cachePath('blobs'))), ...(await filesIn(cachePath('work')))]) {
      if (kept.has(path)) continue;
      freedBytes += (await stat(path)).blocks * 512;
      await rm(path, { force: true });
    }
    for (const path of await filesIn(savedDigestsDirectory())) {
      const saved = await stat(path).catch(unlessAbsent);
      if (saved && saved.mtimeMs < cutoff) await rm(path, { force: true });
    }
  });
  return { removed, freedBytes };
}
