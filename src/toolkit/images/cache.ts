/**
 * The image cache. `blobs/` holds finished images under their sha256, `entries/` maps each published file to its
 * blob, and `work/` holds unfinished files. An entry is written last, so it never refers to an incomplete blob.
 */
import { mkdir, open, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { cacheDirectory } from '../../util/directories.ts';
import { codeOf } from '../../util/errors.ts';
import { cached } from '../../util/json.ts';
import type { LockRequest, NamedLocks } from '../../util/named-locks.ts';
import { fileLocks } from '../../util/named-locks.ts';
import { digestOfFile, hashOfText, rememberDigest } from './digest.ts';
import { edition } from './download/download.ts';
import { readJsonFile, stampOf, writeJsonFile } from './files.ts';
import { FORMATS } from './probe/facts.ts';
import type { Source } from './source.ts';

export const cacheEntry = z.object({
  source: z.string(),
  /** Absent if an earlier release wrote `source`, with any secrets in it. */
  masked: z.literal(true).optional(),
  sha256: z.string().regex(/^[\da-f]{64}$/),
  /** A hash of the published file's identity and `sha256`. It ties a decompressed blob to the file that it came from. */
  pairing: z.string().optional(),
  format: z.enum(FORMATS),
  virtualBytes: z.number(),
  /** When it was last downloaded, or confirmed by the server as unchanged. */
  checkedAt: z.number(),
  usedAt: z.number(),
  edition: edition.optional(),
});
export type CacheEntry = z.output<typeof cacheEntry>;

const locksByFolder = new Map<string, NamedLocks>();

export function cachePath(folder: 'blobs' | 'entries' | 'work' | 'locks', name = ''): string {
  return join(cacheDirectory(), 'images', folder, name);
}

/** The lock files are inside the cache, since CI jobs may share the cache and no other folder. */
export function holdCache<T>(requests: readonly LockRequest[], signal: AbortSignal, work: () => Promise<T>) {
  const folder = cachePath('locks');
  return cached(locksByFolder, folder, () => fileLocks(folder)).hold(requests, signal, work);
}

/** Pruning takes this lock exclusively, so that it never removes a blob whose entry has yet to be written. */
export const WHOLE_CACHE = 'all';

/** The cache entry and work files of one published file. It is used only while its lock is held. */
export class Slot {
  private readonly name: string;
  readonly downloadPath: string;
  readonly unpackPath: string;

  private constructor(private readonly identity: string) {
    this.name = hashOfText(identity);
    this.downloadPath = cachePath('work', `${this.name}.download`);
    this.unpackPath = cachePath('work', `${this.name}.unpacked`);
  }

  static async hold<T>(identity: string, signal: AbortSignal, work: (slot: Slot) => Promise<T>): Promise<T> {
    for (const folder of ['blobs', 'work'] as const) await mkdir(cachePath(folder), { recursive: true, mode: 0o700 });
    const slot = new Slot(identity);
    const locks = [
      { name: WHOLE_CACHE, mode: 'shared' },
      { name: slot.name, mode: 'exclusive' },
    ] as const;
    return holdCache(locks, signal, () => work(slot));
  }

  /** Returns the entry, if its blob exists and still has the right digest. A corrupt blob is removed. */
  async read(signal: AbortSignal): Promise<CacheEntry | undefined> {
    const entry = await readJsonFile(cachePath('entries', this.name), cacheEntry);
    if (!entry) return undefined;
    const blob = cachePath('blobs', entry.sha256);
    if (await isIntact(blob, entry.sha256, signal)) return entry;
    await rm(blob, { force: true });
    return undefined;
  }

  pairingWith(sha256: string): string {
    return hashOfText(`${this.identity} ${sha256}`);
  }

  async write(entry: Omit<CacheEntry, 'usedAt' | 'source'>, { label }: Source): Promise<CacheEntry> {
    const pairing = this.pairingWith(entry.sha256);
    const used: CacheEntry = { ...entry, source: label, masked: true, pairing, usedAt: Date.now() };
    await writeJsonFile(cachePath('entries', this.name), used);
    return used;
  }
}

async function isIntact(blob: string, sha256: string, signal: AbortSignal): Promise<boolean> {
  try {
    return (await digestOfFile(blob, 'sha256', signal)) === `sha256:${sha256}`;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return false;
    throw error;
  }
}

/** Moves a finished file to `blobs/`. An intact blob is not replaced, since an upload may be reading it. */
export function storeBlob(path: string, sha256: string, signal: AbortSignal): Promise<void> {
  const blob = cachePath('blobs', sha256);
  // This lock is taken out of order. That cannot deadlock, since its holder waits for no other lock.
  return holdCache([{ name: `blob ${sha256}`, mode: 'exclusive' }], signal, async () => {
    if (await isIntact(blob, sha256, signal)) return;
    const file = await open(path, 'r+');
    await file.sync().finally(() => file.close());
    await rename(path, blob);
    await rememberDigest(blob, await stampOf(blob), `sha256:${sha256}`);
  });
}
