/** Reads gzip members one by one. Node's own gunzip fails on data after the last, such as OpenWrt's signature. */
import { createReadStream } from 'node:fs';
import { open } from 'node:fs/promises';
import { crc32, createInflateRaw } from 'node:zlib';
import { KiB } from '../../../util/units.ts';

const FLAG = { headerCrc: 2, extra: 4, name: 8, comment: 16, reserved: 0xe0 };
/** Holds the largest extra field, with a name and a comment. */
const HEAD_BYTES = 80 * KiB;
const TRAILER_BYTES = 8;

function headerLength(head: Buffer): number {
  const cutShort = () => new Error('unexpected end of file');
  if (head.length < 12) throw cutShort();
  const flags = head.readUInt8(3);
  if (head[2] !== 8 || flags & FLAG.reserved) throw new Error('a header is invalid');
  let length = flags & FLAG.extra ? 12 + head.readUInt16LE(10) : 10;
  for (const text of [FLAG.name, FLAG.comment]) {
    if (flags & text) length = head.indexOf(0, length) + 1;
    if (length === 0) throw cutShort();
  }
  return flags & FLAG.headerCrc ? length + 2 : length;
}

export async function* gunzip(path: string, meter: (readBytes: number) => void): AsyncGenerator<Buffer> {
  const file = await open(path);
  const buffer = Buffer.alloc(HEAD_BYTES);
  const read = async (at: number, length: number) =>
    buffer.subarray(0, (await file.read(buffer, 0, length, at)).bytesRead);
  try {
    for (let at = 0; ; at += TRAILER_BYTES) {
      const head = await read(at, HEAD_BYTES);
      // As for gzip itself, one last byte other than zero counts as a member that was cut short.
      if (!/^(1f8b|(?!00)..)$/.test(head.toString('hex', 0, 2))) return;
      at += headerLength(head);
      const input = createReadStream(path, { start: at });
      const output = createInflateRaw({ chunkSize: 256 * KiB });
      let [crc, length] = [0, 0];
      try {
        for await (const chunk of input.on('error', (error) => output.destroy(error)).pipe(output)) {
          crc = crc32(chunk, crc);
          length += chunk.length;
          yield chunk;
          meter(at + output.bytesWritten);
        }
      } finally {
        input.destroy();
      }
      at += output.bytesWritten;
      meter(at);
      const trailer = await read(at, TRAILER_BYTES);
      if (trailer.length < TRAILER_BYTES) throw new Error('unexpected end of file');
      if (trailer.readUInt32LE(0) !== crc || trailer.readUInt32LE(4) !== length % 2 ** 32)
        throw new Error('incorrect data check');
    }
  } finally {
    await file.close();
  }
}
