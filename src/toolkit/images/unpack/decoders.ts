/** Built-in decoders. Each yields its output in chunks, since zeroes can compress a million to one. */
import { closeSync, createReadStream, openSync, readSync } from 'node:fs';
import { setImmediate as yieldToOthers } from 'node:timers/promises';
import { KiB, MiB } from '../../../util/units.ts';
import { gunzip } from './gunzip.ts';

/** `meter` is called with the bytes read so far. A chunk may be overwritten once the next is requested. */
type Decoder = (path: string, meter: (readBytes: number) => void) => AsyncIterable<Uint8Array>;

export async function* metered(path: string, meter: (readBytes: number) => void): AsyncGenerator<Buffer> {
  const stream = createReadStream(path);
  for await (const chunk of stream) {
    yield chunk as Buffer;
    meter(stream.bytesRead);
  }
}

const xz: Decoder = async function* (path, meter) {
  const { XzReadableStream } = (await import('xz-decompress')).default;
  const input = metered(path, meter);
  const pull = async (controller: ReadableStreamDefaultController<Uint8Array>) => {
    const { done, value } = await input.next();
    if (done) controller.close();
    else controller.enqueue(value);
  };
  try {
    yield* new XzReadableStream(new ReadableStream({ pull }));
  } finally {
    await input.return(undefined);
  }
};

/** Small slices bound the memory: four bytes can expand to 128 KiB, and the library decodes a whole slice at once. */
const ZSTD_SLICE_BYTES = 256;

const zstd: Decoder = async function* (path, meter) {
  const { Decompress } = await import('fzstd');
  const blocks: Uint8Array[] = [];
  const decoder = new Decompress((block) => void blocks.push(block));
  for await (const chunk of metered(path, meter)) {
    for (let at = 0; at < chunk.length; at += ZSTD_SLICE_BYTES) {
      decoder.push(chunk.subarray(at, at + ZSTD_SLICE_BYTES));
      if (blocks.length > 0) yield* blocks.splice(0);
    }
  }
  decoder.push(new Uint8Array(), true);
  yield* blocks;
};

/** Calls the library's core directly, since its stream collects a block of up to 45 MB in an array of numbers. */
const bzip2: Decoder = async function* (path, meter) {
  const { default: core } = await import('unbzip2-stream/lib/bzip2.js');
  const { default: bitIterator } = await import('unbzip2-stream/lib/bit_iterator.js');
  const file = openSync(path, 'r');
  try {
    const bits = bitIterator(() => {
      const buffer = Buffer.allocUnsafe(64 * KiB);
      const length = readSync(file, buffer);
      if (length === 0) throw new Error('unexpected end of file');
      return buffer.subarray(0, length);
    });
    const output = Buffer.allocUnsafeSlow(45 * MiB);
    let length = 0;
    const put = (byte: number) => {
      output[length++] = byte;
    };
    // As for bzip2 itself, data after the last stream is ignored unless it starts like another.
    const streamFollows = () => {
      const start = Buffer.alloc(4);
      const text = start.toString('latin1', 0, readSync(file, start, 0, 4, bits.bytesRead));
      return /^(B|BZ|BZh|BZh[1-9])$/.test(text);
    };
    while (streamFollows()) {
      const work = new Int32Array(core.header(bits) * 100_000);
      for (let crc: number | null = 0; crc !== null; length = 0) {
        crc = core.decompress(bits, put, work, work.length, crc);
        yield output.subarray(0, length);
        meter(bits.bytesRead);
        await yieldToOthers();
      }
    }
  } finally {
    closeSync(file);
  }
};

export const DECODERS = { gzip: gunzip, xz, zstd, bzip2 };
