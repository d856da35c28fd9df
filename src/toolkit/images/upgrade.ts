/** Removes the secrets that release 0.1.0 may have written into the cache. */
import { basename } from 'node:path';
import * as z from 'zod';
import { cached } from '../../util/json.ts';
import { type CacheEntry, cacheEntry, cachePath } from './cache.ts';
import { savedDigestsDirectory } from './digest.ts';
import { filesIn, readJsonFile, writeJsonFile } from './files.ts';

const digestWithPath = z.object({ path: z.string(), stamp: z.string(), digest: z.string() });

/** Nothing says which part of an old `source` was a secret, so its folders go. The next use writes it anew. */
export function withoutFolders(entry: CacheEntry): CacheEntry {
  if (entry.masked) return entry;
  const origin = /^https?:\/\/[^/]+\//.exec(entry.source)?.[0] ?? '';
  return { ...entry, source: `${origin}.../${basename(entry.source)}`, masked: true };
}

async function upgrade(): Promise<void> {
  for (const path of await filesIn(cachePath('entries'))) {
    const entry = await readJsonFile(path, cacheEntry);
    if (entry && !entry.masked) await writeJsonFile(path, withoutFolders(entry));
  }
  for (const path of await filesIn(savedDigestsDirectory())) {
    const saved = await readJsonFile(path, digestWithPath);
    if (saved) await writeJsonFile(path, { stamp: saved.stamp, digest: saved.digest });
  }
}

const upgrades = new Map<string, Promise<void>>();

/** Runs once in a process. It takes no lock, since a race can only cost a download. A read-only cache stays as it is. */
export function upgradeCache(): Promise<void> {
  return cached(upgrades, cachePath('entries'), () => upgrade().catch(() => {}));
}
