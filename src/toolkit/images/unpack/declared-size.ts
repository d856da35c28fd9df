/** Reads the unpacked size that an archive states, so that one over the limit is refused without unpacking it. */
import { MiB } from '../../../util/units.ts';
import type { Bytes } from '../probe/facts.ts';
import type { Compression } from './decompress.ts';

/** Of the first frame. Only the field of eight bytes can state 4 GiB or more, and less is quick to unpack. */
async function ofZstd(bytes: Bytes): Promise<number> {
  const head = await bytes.read(0, 18);
  const flags = head.readUInt8(4);
  if (head.toString('hex', 0, 4) !== '28b52ffd' || flags >> 6 !== 3) return 0;
  const windowBytes = flags & 0x20 ? 0 : 1;
  const dictionaryBytes = (1 << (flags & 3)) >> 1;
  return Number(head.readBigUInt64LE(5 + windowBytes + dictionaryBytes));
}

/** Of the last stream. Its index is a count, and then the packed and unpacked size of each block. */
async function ofXz(bytes: Bytes): Promise<number> {
  const footer = await bytes.read(Math.max(0, bytes.size - 12), 12);
  const length = (footer.readUInt32LE(4) + 1) * 4;
  if (footer.toString('latin1', 10) !== 'YZ' || length > Math.min(16 * MiB, bytes.size - 12)) return 0;
  const index = await bytes.read(bytes.size - 12 - length, length);
  let at = 1;
  const readNumber = () => {
    let value = 0;
    for (let byte = 0x80, scale = 1; byte & 0x80 && scale < 2 ** 63; scale *= 128) {
      byte = index[at++] ?? 0;
      value += (byte & 0x7f) * scale;
    }
    return value;
  };
  let total = 0;
  for (let blocks = readNumber(); blocks > 0 && at < length; blocks--) {
    readNumber();
    total += readNumber();
  }
  return total;
}

/** The file unpacks to at least this many bytes. */
export async function declaredSize(bytes: Bytes, compression: Compression): Promise<number> {
  if (compression === 'zstd') return ofZstd(bytes);
  return compression === 'xz' ? ofXz(bytes) : 0;
}
