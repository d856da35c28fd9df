import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';

export type Algorithm = 'sha256' | 'sha512';

/** As `sha256:HEX`. */
export async function digestOfFile(path: string, algorithm: Algorithm, signal: AbortSignal): Promise<string> {
  const hash = createHash(algorithm);
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) {
    signal.throwIfAborted();
    hash.update(chunk as Buffer);
  }
  return `${algorithm}:${hash.digest('hex')}`;
}
