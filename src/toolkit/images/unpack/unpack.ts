import { createHash } from 'node:crypto';
import { open } from 'node:fs/promises';
import { writeSparsely } from '../files.ts';
import type { Facts } from '../probe/facts.ts';
import { isTar, probe, withBytes } from '../probe/probe.ts';
import { progressMeter } from '../progress.ts';
import type { Transfer } from '../source.ts';
import { type Compression, compressionOf, decompress } from './decompress.ts';

const TAR_HEADER_BYTES = 512;

export interface Unpacked extends Facts {
  /** Set only if the image was decompressed to `target`. */
  readonly sha256?: string;
}

export function compressionAt(path: string): Promise<Compression | undefined> {
  return withBytes(path, async (bytes) => compressionOf(await bytes.read(0, 16)));
}

/** Decompresses to `target` if needed, and probes the result. A tarball is only tested: platforms accept it as is. */
export async function unpack(path: string, target: string, { signal, progress }: Transfer): Promise<Unpacked> {
  const compression = await compressionAt(path);
  if (!compression) return withBytes(path, probe);
  const packedBytes = await withBytes(path, async ({ size }) => size);
  const meter = progressMeter(packedBytes, (text) => progress(`decompressing: ${text}`));
  const hash = createHash('sha256');
  let head = Buffer.alloc(0);
  let length = 0;
  const file = await open(target, 'w', 0o600);
  try {
    for await (const chunk of decompress(path, compression, meter)) {
      signal.throwIfAborted();
      if (head.length < TAR_HEADER_BYTES) head = Buffer.concat([head, chunk.subarray(0, TAR_HEADER_BYTES)]);
      if (!isTar(head)) {
        const writing = writeSparsely(file, chunk, length);
        hash.update(chunk);
        await writing;
      }
      length += chunk.length;
    }
    if (isTar(head)) return { format: 'tar', virtualBytes: length };
    await file.truncate(length);
  } finally {
    await file.close();
  }
  return { ...(await withBytes(target, probe)), sha256: hash.digest('hex') };
}
