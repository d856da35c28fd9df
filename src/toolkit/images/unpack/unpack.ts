import { createHash } from 'node:crypto';
import { open } from 'node:fs/promises';
import { writeSparsely } from '../files.ts';
import { lengthGuard } from '../limit.ts';
import type { Facts } from '../probe/facts.ts';
import { isTar, probeFile, withBytes } from '../probe/probe.ts';
import { progressMeter } from '../progress.ts';
import type { ImageRequest } from '../source.ts';
import { declaredSize } from './declared-size.ts';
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
export async function unpack(path: string, target: string, request: ImageRequest): Promise<Unpacked> {
  const { source, limitBytes, signal, progress } = request;
  const compression = await compressionAt(path);
  if (!compression) return probeFile(path, source.fileName);
  const guard = lengthGuard(limitBytes, 'unpacks to');
  await guard(await withBytes(path, (bytes) => declaredSize(bytes, compression)));
  const packedBytes = await withBytes(path, async ({ size }) => size);
  const report = progressMeter(packedBytes, (text) => progress(`decompressing: ${text}`));
  const meter = (readBytes: number) => {
    signal.throwIfAborted();
    report(readBytes);
  };
  const hash = createHash('sha256');
  let head = Buffer.alloc(0);
  let length = 0;
  const file = await open(target, 'w', 0o600);
  try {
    for await (const chunk of decompress(path, compression, meter)) {
      signal.throwIfAborted();
      await guard(length + chunk.length);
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
  return { ...(await probeFile(target, source.fileName)), sha256: hash.digest('hex') };
}
