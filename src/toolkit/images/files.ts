/** Reading and writing files of any size in bounded memory. */
import { randomUUID } from 'node:crypto';
import { type FileHandle, mkdir, open, readdir, readFile, rename, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type * as z from 'zod';
import { codeOf } from '../../util/errors.ts';
import { KiB, MiB } from '../../util/units.ts';

export const CHUNK_BYTES = MiB;
const BLOCK_BYTES = 64 * KiB;
const ZEROES = Buffer.alloc(BLOCK_BYTES);

/** Returns a text that changes whenever the file does. It includes ctime, since tools such as `cp -p` keep mtime. */
export async function stampOf(path: string): Promise<string> {
  const { ino, size, mtimeNs, ctimeNs } = await stat(path, { bigint: true });
  return [ino, size, mtimeNs, ctimeNs].join(' ');
}

/** Reads one chunk ahead. A chunk is overwritten as soon as the next is requested, so copy it to keep it. */
export async function* borrowedChunks(path: string, signal: AbortSignal): AsyncGenerator<Buffer> {
  const file = await open(path);
  const readInto = (buffer: Buffer) => {
    const reading = file.read(buffer, 0, CHUNK_BYTES, null);
    reading.catch(() => {});
    return reading;
  };
  try {
    let spare: Buffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);
    for (let next = readInto(Buffer.allocUnsafeSlow(CHUNK_BYTES)); ; ) {
      const { buffer, bytesRead } = await next;
      signal.throwIfAborted();
      if (bytesRead === 0) return;
      next = readInto(spare);
      yield buffer.subarray(0, bytesRead);
      spare = buffer;
    }
  } finally {
    await file.close();
  }
}

/** Returns the start and end of each part of a chunk that is not all zeroes. */
export function dataRuns(chunk: Uint8Array): [number, number][] {
  const runs: [number, number][] = [];
  for (let start = 0; start < chunk.length; start += BLOCK_BYTES) {
    const end = Math.min(chunk.length, start + BLOCK_BYTES);
    if (ZEROES.compare(chunk, start, end, 0, end - start) === 0) continue;
    const last = runs.at(-1);
    if (last?.[1] === start) last[1] = end;
    else runs.push([start, end]);
  }
  return runs;
}

/** Writes at `offset`, which is at or past the end of the file, and leaves holes for zeroes. */
export async function writeSparsely(file: FileHandle, chunk: Uint8Array, offset: number): Promise<void> {
  for (const [start, end] of dataRuns(chunk)) {
    for (let at = start; at < end; ) at += (await file.write(chunk, at, end - at, offset + at)).bytesWritten;
  }
}

/** Returns undefined if the file is missing or damaged. */
export async function readJsonFile<T>(path: string, schema: z.ZodType<T>): Promise<T | undefined> {
  try {
    return schema.parse(JSON.parse(await readFile(path, 'utf8')));
  } catch {
    return undefined;
  }
}

/** Replaces the file atomically. */
export async function writeJsonFile(path: string, value: object): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const temporary = `${path}.${randomUUID()}`;
  await writeFile(temporary, JSON.stringify(value));
  await rename(temporary, path);
}

export function unlessAbsent(error: unknown): undefined {
  if (codeOf(error) !== 'ENOENT') throw error;
}

export async function filesIn(folder: string): Promise<string[]> {
  return ((await readdir(folder).catch(unlessAbsent)) ?? []).map((name) => join(folder, name));
}
