import { createHash } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { cacheDirectory } from '../../util/directories.ts';
import { UserError } from '../../util/errors.ts';
import { cached } from '../../util/json.ts';
import { sleep } from '../../util/wait.ts';
import { borrowedChunks, readNote, stampOf, writeNote } from './files.ts';

export type Algorithm = 'sha256' | 'sha512';

/** A write in the same tick of the kernel's clock would leave the file's stamp as it is. */
const CLOCK_TICK_MS = 20;

export const digestNote = z.object({ path: z.string(), stamp: z.string(), digest: z.string() });
const underWay = new Map<string, Promise<string>>();

export function algorithmOf(digest: string): Algorithm {
  return digest.startsWith('sha512:') ? 'sha512' : 'sha256';
}

export function hashOfText(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}

export function digestNotesDirectory(): string {
  return join(cacheDirectory(), 'images', 'digests');
}

function notePath(path: string, algorithm: Algorithm): string {
  return join(digestNotesDirectory(), hashOfText(`${algorithm} ${path}`));
}

/** As `sha256:HEX`. */
export async function hashFile(
  path: string,
  algorithm: Algorithm,
  signal: AbortSignal,
  meter?: (doneBytes: number) => void,
): Promise<string> {
  const hash = createHash(algorithm);
  let doneBytes = 0;
  for await (const chunk of borrowedChunks(path, signal)) {
    hash.update(chunk);
    doneBytes += chunk.length;
    meter?.(doneBytes);
  }
  return `${algorithm}:${hash.digest('hex')}`;
}

/** A cache that cannot be written costs only time here. */
export function rememberDigest(path: string, stamp: string, digest: string): Promise<void> {
  return writeNote(notePath(path, algorithmOf(digest)), { path, stamp, digest }).catch(() => {});
}

/** Like `hashFile`, but reads no file that has stayed as it was since any earlier run. */
export async function digestOfFile(path: string, algorithm: Algorithm, signal: AbortSignal): Promise<string> {
  const stamp = await stampOf(path);
  const key = [algorithm, stamp, path].join(' ');
  const find = async () => {
    const note = await readNote(notePath(path, algorithm), digestNote);
    if (note?.stamp === stamp) return note.digest;
    if (Math.abs(Date.now() - (await stat(path)).ctimeMs) < CLOCK_TICK_MS) await sleep(CLOCK_TICK_MS, signal);
    const digest = await hashFile(path, algorithm, signal);
    if ((await stampOf(path)) !== stamp)
      throw new UserError(`${path} changed while it was being read`, 'Try again once it is complete.');
    await rememberDigest(path, stamp, digest);
    return digest;
  };
  return cached(underWay, key, () =>
    find().catch((error: unknown) => {
      underWay.delete(key);
      throw error;
    }),
  );
}
