import { createHash } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { cacheDirectory } from '../../util/directories.ts';
import { UserError } from '../../util/errors.ts';
import { cached } from '../../util/json.ts';
import { sleep } from '../../util/wait.ts';
import { borrowedChunks, readJsonFile, stampOf, writeJsonFile } from './files.ts';

export type Algorithm = 'sha256' | 'sha512' | 'blake2b';

/** A second write in the same tick of the kernel's clock would not change the stamp, so hashing waits out the tick. */
const CLOCK_TICK_MS = 20;

/** The file's path is not saved, since it may hold a secret. */
const savedDigest = z.object({ stamp: z.string(), digest: z.string() });
const inFlight = new Map<string, Promise<string>>();

export function algorithmOf(digest: string): Algorithm {
  return (['sha512', 'blake2b'] as const).find((name) => digest.startsWith(`${name}:`)) ?? 'sha256';
}

export function hashOfText(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}

export function savedDigestsDirectory(): string {
  return join(cacheDirectory(), 'images', 'digests');
}

function savedDigestPath(path: string, algorithm: Algorithm): string {
  return join(savedDigestsDirectory(), hashOfText(`${algorithm} ${path}`));
}

/** Returns the digest as `ALGORITHM:HEX`. */
export async function hashFile(
  path: string,
  algorithm: Algorithm,
  signal: AbortSignal,
  meter?: (doneBytes: number) => void,
): Promise<string> {
  const hash = createHash(algorithm === 'blake2b' ? 'blake2b512' : algorithm);
  let doneBytes = 0;
  for await (const chunk of borrowedChunks(path, signal)) {
    hash.update(chunk);
    doneBytes += chunk.length;
    meter?.(doneBytes);
  }
  return `${algorithm}:${hash.digest('hex')}`;
}

/** A failure to write is ignored, since the file can be hashed again. */
export function rememberDigest(path: string, stamp: string, digest: string): Promise<void> {
  return writeJsonFile(savedDigestPath(path, algorithmOf(digest)), { stamp, digest }).catch(() => {});
}

/** Like `hashFile`, but reuses the digest from an earlier run if the file has not changed since. */
export async function digestOfFile(path: string, algorithm: Algorithm, signal: AbortSignal): Promise<string> {
  const stamp = await stampOf(path);
  const key = [algorithm, stamp, path].join(' ');
  const find = async () => {
    const saved = await readJsonFile(savedDigestPath(path, algorithm), savedDigest);
    if (saved?.stamp === stamp) return saved.digest;
    if (Math.abs(Date.now() - (await stat(path)).ctimeMs) < CLOCK_TICK_MS) await sleep(CLOCK_TICK_MS, signal);
    const digest = await hashFile(path, algorithm, signal);
    if ((await stampOf(path)) !== stamp)
      throw new UserError(`${path} changed while it was being read`, 'Try again once it is complete.');
    await rememberDigest(path, stamp, digest);
    return digest;
  };
  return cached(inFlight, key, () =>
    find().catch((error: unknown) => {
      inFlight.delete(key);
      throw error;
    }),
  );
}
