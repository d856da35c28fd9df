/** Reads the unpacked size from an archive's structure, so that one over the limit is refused without unpacking it. */
import { MiB } from '../../../util/units.ts';
import type { Bytes } from '../probe/facts.ts';
import type { Compression } from './decompress.ts';

/** This much of a zstd file can hold 256 GiB of zeroes. */
const MOST_READ_BYTES = 8 * MiB;
const MOST_XZ_STREAMS = 10_000;

const ZSTD = { magic: 0xfd2fb528, longestHeader: 18, repeatedByte: 1, compressed: 2 };

/** A frame may state its size. If not, its blocks do, apart from the compressed ones. */
async function ofZstd(bytes: Bytes): Promise<number> {
  const data = await bytes.read(0, Math.min(bytes.size, MOST_READ_BYTES) + ZSTD.longestHeader);
  let total = 0;
  for (let at = 0; at + ZSTD.longestHeader <= data.length && data.readUInt32LE(at) === ZSTD.magic; ) {
    const flags = data.readUInt8(at + 4);
    const isSingleSegment = (flags & 0x20) !== 0;
    const sizeBytes = flags >> 6 ? 1 << (flags >> 6) : Number(isSingleSegment);
    at += 5 + Number(!isSingleSegment) + ((1 << (flags & 3)) >> 1);
    const stated = sizeBytes === 8 ? Number(data.readBigUInt64LE(at)) : sizeBytes && data.readUIntLE(at, sizeBytes);
    at += sizeBytes;
    let counted = 0;
    for (let header = 0; !(header & 1) && at + 3 <= data.length; ) {
      header = data.readUIntLE(at, 3);
      const [type, size] = [(header >> 1) & 3, header >> 3];
      // A block holds 128 KiB at most, so a larger one is damage.
      if (size > MiB / 8) return total + stated;
      if (type !== ZSTD.compressed) counted += size;
      at += 3 + (type === ZSTD.repeatedByte ? 1 : size);
    }
    total += Math.max(stated, counted);
    // The checksum.
    at += flags & 4;
  }
  return total;
}

/** An xz index is a count, and then the packed and the unpacked size of each block. */
function sumIndex(index: Buffer): { packed: number; unpacked: number } {
  let at = 1;
  const readNumber = () => {
    let value = 0;
    for (let byte = 0x80, scale = 1; byte & 0x80 && scale < 2 ** 63; scale *= 128) {
      byte = index[at++] ?? 0;
      value += (byte & 0x7f) * scale;
    }
    return value;
  };
  const sum = { packed: 0, unpacked: 0 };
  for (let blocks = readNumber(); blocks > 0 && at < index.length; blocks--) {
    sum.packed += Math.ceil(readNumber() / 4) * 4;
    sum.unpacked += readNumber();
  }
  return sum;
}

/** Goes backwards, since a stream ends with its index and a footer. The header and the footer have 12 bytes each. */
async function ofXz(bytes: Bytes): Promise<number> {
  let total = 0;
  for (let end = bytes.size, streams = 0; end >= 24 && streams < MOST_XZ_STREAMS; streams++) {
    const footer = await bytes.read(end - 12, 12);
    const length = (footer.readUInt32LE(4) + 1) * 4;
    if (footer.toString('latin1', 10) !== 'YZ' || length > Math.min(MOST_READ_BYTES, end - 12)) break;
    const { packed, unpacked } = sumIndex(await bytes.read(end - 12 - length, length));
    total += unpacked;
    end -= 24 + length + packed;
  }
  return total;
}

/** A sound file unpacks to at least this many bytes. */
export async function declaredSize(bytes: Bytes, compression: Compression): Promise<number> {
  if (compression === 'zstd') return ofZstd(bytes);
  return compression === 'xz' ? ofXz(bytes) : 0;
}
