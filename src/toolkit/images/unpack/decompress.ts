import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Readable } from 'node:stream';
import { messageOf, UserError } from '../../../util/errors.ts';
import { BadImage } from '../probe/facts.ts';
import { DECODERS, metered } from './decoders.ts';

export type Compression = 'gzip' | 'xz' | 'zstd' | 'bzip2';

/** Matched against the hex of a file's first bytes. A zstd file may start with a skippable frame. */
const MAGIC: Readonly<Record<Compression, RegExp>> = {
  gzip: /^1f8b08/,
  xz: /^fd377a585a00/,
  zstd: /^(28b52ffd|5.2a4d18)/,
  bzip2: /^425a683[1-9](314159265359|177245385090)/,
};

/** gzip is missing because Node's own decoder is as fast as the tool. */
const TOOL_ARGUMENTS: Partial<Record<Compression, string[]>> = {
  xz: ['-dc'],
  zstd: ['-dcq', '--long=31'],
  bzip2: ['-dc'],
};

export function compressionOf(head: Buffer): Compression | undefined {
  const hex = head.toString('hex', 0, 10);
  return (Object.keys(MAGIC) as Compression[]).find((name) => MAGIC[name].test(hex));
}

/** Returns the tool's output, or undefined if the tool is not installed. */
async function startTool(name: Compression, input: () => AsyncIterable<Buffer>) {
  const args = TOOL_ARGUMENTS[name];
  if (!args) return undefined;
  // A separate process group keeps Ctrl-C from looking like a broken archive. The tool exits when its pipes close.
  const child = spawn(name, args, { detached: true });
  if (!(await once(child, 'spawn').catch(() => undefined))) return undefined;
  const source = Readable.from(input(), { objectMode: false });
  let stderr = '';
  child.stderr.on('data', (text: Buffer) => {
    stderr = (stderr + text).slice(0, 500);
  });
  source.on('error', (error) => child.stdout.destroy(error)).pipe(child.stdin.on('error', () => {}));
  const closed = once(child, 'close');
  return (async function* (): AsyncGenerator<Buffer> {
    try {
      yield* child.stdout;
      const [status, signal] = await closed;
      if (status !== 0) throw new Error(stderr.trim().split('\n')[0] || `${name} ended with ${status ?? signal}`);
    } finally {
      source.destroy();
      child.kill();
    }
  })();
}

/** Prefers the system's tool, which is faster and supports every filter. A chunk is valid until the next is read. */
export async function* decompress(
  path: string,
  compression: Compression,
  meter: (readBytes: number) => void,
): AsyncGenerator<Uint8Array> {
  const tool = await startTool(compression, () => metered(path, meter));
  try {
    yield* tool ?? DECODERS[compression](path, meter);
  } catch (error) {
    if (error instanceof UserError) throw error;
    const limited = !tool && compression !== 'gzip' && compression !== 'bzip2';
    const hint = limited ? ` If it is sound, install ${compression}, which knows more options of the format.` : '';
    throw new BadImage(`is a broken ${compression} archive: ${messageOf(error)}`, `Get a fresh copy.${hint}`);
  }
}
