/** Checks a qcow2's tables. qemu reads zeroes past the end of a file, so it would not notice a truncated image. */
import { MiB } from '../../../util/units.ts';
import {
  BadImage,
  type Bytes,
  checkedSize,
  cutShort,
  damaged,
  type Facts,
  notSelfContained,
  readWithin,
} from './facts.ts';

const FORMAT = 'qcow2';
const HEADER_BYTES = 104;
const FEATURE = { corrupt: 2, dataFile: 4, extendedEntries: 16, allKnown: 31 };
/** qemu's own limits. */
const LARGEST_L1_BYTES = 32 * MiB;
const LARGEST_REFCOUNT_TABLE_BYTES = 8 * MiB;
const SECTOR = 512;
const COMPRESSED = 0x40;
const READS_AS_ZERO = 1;

interface Layout {
  readonly bytes: Bytes;
  readonly clusterBits: number;
  readonly virtualBytes: number;
  /** Each L2 entry is followed by a bitmap of subclusters. */
  readonly extended: boolean;
}

const uint64 = (buffer: Buffer, at: number) => Number(buffer.readBigUInt64BE(at));

/** Bits 9 to 55 of a table entry. */
function offsetAt(table: Buffer, at: number): number {
  return (table.readUInt32BE(at) & 0xffffff) * 2 ** 32 + (table.readUInt32BE(at + 4) >>> 9) * SECTOR;
}

/** Returns the least file size that holds a compressed cluster, whose last sector may be partly filled. */
function compressedEnd(entry: bigint, clusterBits: number): number {
  const offsetBits = 62 - (clusterBits - 8);
  const offset = Number(BigInt.asUintN(offsetBits, entry));
  const moreSectors = Number(BigInt.asUintN(clusterBits - 8, entry >> BigInt(offsetBits)));
  return Math.max(offset, (Math.floor(offset / SECTOR) + moreSectors) * SECTOR) + 1;
}

function checkL2({ bytes, clusterBits, virtualBytes, extended }: Layout, table: Buffer, firstGuestByte: number): void {
  const cluster = 2 ** clusterBits;
  for (let at = 0, guestByte = firstGuestByte; at < table.length; at += extended ? 16 : 8, guestByte += cluster) {
    let end = 0;
    if (table.readUInt8(at) & COMPRESSED) end = compressedEnd(table.readBigUInt64BE(at), clusterBits);
    else if (!(table.readUInt8(at + 7) & READS_AS_ZERO)) {
      const offset = offsetAt(table, at);
      if (offset % cluster !== 0) throw damaged(FORMAT, 'a cluster is misaligned');
      const used = extended ? (32 - Math.clz32(table.readUInt32BE(at + 12))) * (cluster / 32) : cluster;
      if (offset > 0 && used > 0) end = offset + Math.min(used, virtualBytes - guestByte);
    }
    if (end > bytes.size) throw cutShort(FORMAT, 'some of its data');
  }
}

async function checkData(layout: Layout, l1: Buffer): Promise<void> {
  const cluster = 2 ** layout.clusterBits;
  const span = (cluster / (layout.extended ? 16 : 8)) * cluster;
  if ((l1.length / 8) * span < layout.virtualBytes) throw damaged(FORMAT, 'its L1 table is too small for its size');
  let tableBytes = 0;
  for (let at = 0; at < l1.length; at += 8) {
    const offset = offsetAt(l1, at);
    if (offset === 0) continue;
    if (offset % cluster !== 0) throw damaged(FORMAT, 'an L2 table is misaligned');
    const table = await readWithin(layout.bytes, offset, cluster, FORMAT, 'an L2 table');
    // This bounds the work by the size of the file.
    tableBytes += cluster;
    if (tableBytes > layout.bytes.size) throw damaged(FORMAT, 'its L2 tables overlap');
    checkL2(layout, table, (at / 8) * span);
  }
}

export async function probeQcow2(bytes: Bytes): Promise<Facts> {
  const header = await readWithin(bytes, 0, HEADER_BYTES, FORMAT, 'its header');
  const version = header.readUInt32BE(4);
  if (version !== 2 && version !== 3)
    throw new BadImage(`is a qcow of version ${version}`, 'Convert it: qemu-img convert -O qcow2 IN OUT.');
  if (uint64(header, 8) !== 0) throw notSelfContained(FORMAT, 'a backing file');
  const features = version === 3 ? uint64(header, 72) : 0;
  if (features > FEATURE.allKnown) throw damaged(FORMAT, 'it needs features that vmctl does not know');
  if (features & FEATURE.dataFile) throw notSelfContained(FORMAT, 'an external data file');
  if (features & FEATURE.corrupt) throw damaged(FORMAT, 'qemu has marked it as corrupt');
  if (header.readUInt32BE(32) !== 0) throw new BadImage('is an encrypted qcow2', 'Give an image that needs no key.');
  const clusterBits = header.readUInt32BE(20);
  if (clusterBits < 9 || clusterBits > 21) throw damaged(FORMAT, 'its cluster size is impossible');
  const virtualBytes = checkedSize(uint64(header, 24), FORMAT);
  const cluster = 2 ** clusterBits;

  const table = (what: string, offset: number, length: number, most: number) => {
    if (length > most || offset % cluster !== 0) throw damaged(FORMAT, `${what} is impossible`);
    return readWithin(bytes, offset, length, FORMAT, what);
  };
  const refcountBytes = header.readUInt32BE(56) * cluster;
  const refcounts = await table('its refcount table', uint64(header, 48), refcountBytes, LARGEST_REFCOUNT_TABLE_BYTES);
  for (let at = 0; at < refcounts.length; at += 8) {
    const offset = offsetAt(refcounts, at);
    if (offset > 0 && offset + cluster > bytes.size) throw cutShort(FORMAT, 'a refcount block');
  }
  if (header.readUInt32BE(60) > 0 && uint64(header, 64) >= bytes.size) throw cutShort(FORMAT, 'its snapshot table');
  const l1 = await table('its L1 table', uint64(header, 40), header.readUInt32BE(36) * 8, LARGEST_L1_BYTES);
  await checkData({ bytes, clusterBits, virtualBytes, extended: (features & FEATURE.extendedEntries) !== 0 }, l1);
  return { format: FORMAT, virtualBytes };
}
