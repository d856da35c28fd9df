/** Probes the disk formats of other hypervisors for their virtual size, and rejects disks that need other files. */
import { KiB, MiB } from '../../../util/units.ts';
import { type Bytes, checkedSize, damaged, type Facts, notSelfContained, readWithin } from './facts.ts';

const SECTOR = 512;
const uint64 = (buffer: Buffer, at: number) => Number(buffer.readBigUInt64LE(at));

export async function probeVmdk(bytes: Bytes): Promise<Facts> {
  const header = await readWithin(bytes, 0, SECTOR, 'vmdk', 'its header');
  const length = Math.min(MiB, uint64(header, 36) * SECTOR);
  const descriptor = await readWithin(bytes, uint64(header, 28) * SECTOR, length, 'vmdk', 'its descriptor');
  const text = descriptor.toString('latin1');
  if (/parentFileNameHint/i.test(text)) throw notSelfContained('vmdk', 'a parent disk');
  if (!/createType\s*=\s*"(monolithicSparse|streamOptimized)"/i.test(text))
    throw notSelfContained('vmdk', 'other files');
  return { format: 'vmdk', virtualBytes: checkedSize(uint64(header, 12) * SECTOR, 'vmdk') };
}

/** GUIDs, in the byte order of the file. */
const VHDX = {
  metadata: '06a27c8b90479a4bb8fe575f050f886e',
  parameters: '3767a1ca36fa434db3b633f0aa44e76b',
  virtualSize: '2442a52f1bcd7648b2115dbed83bf4b8',
};
const VHDX_HAS_PARENT = 2;

export async function probeVhdx(bytes: Bytes): Promise<Facts> {
  const read = (offset: number, length: number) => readWithin(bytes, offset, length, 'vhdx', 'its metadata');
  const entry = (table: Buffer, first: number, guid: string) => {
    for (let at = first; at + 32 <= table.length; at += 32)
      if (table.toString('hex', at, at + 16) === guid) return table.subarray(at + 16);
    throw damaged('vhdx', 'its metadata is missing');
  };
  const start = uint64(entry(await read(192 * KiB, 64 * KiB), 16, VHDX.metadata), 0);
  const items = await read(start, 64 * KiB);
  const item = (guid: string) => read(start + entry(items, 32, guid).readUInt32LE(0), 8);
  if ((await item(VHDX.parameters)).readUInt32LE(4) & VHDX_HAS_PARENT) throw notSelfContained('vhdx', 'a parent disk');
  return { format: 'vhdx', virtualBytes: checkedSize(uint64(await item(VHDX.virtualSize), 0), 'vhdx') };
}

const DIFFERENCING = 4;

export async function probeVhd(bytes: Bytes): Promise<Facts> {
  const footer = await readWithin(bytes, Math.max(0, bytes.size - SECTOR), SECTOR, 'vhd', 'its footer');
  if (footer.toString('latin1', 0, 8) !== 'conectix') throw damaged('vhd', 'its footer is missing');
  if (footer.readUInt32BE(60) === DIFFERENCING) throw notSelfContained('vhd', 'a parent disk');
  return { format: 'vhd', virtualBytes: checkedSize(Number(footer.readBigUInt64BE(48)), 'vhd') };
}

export async function probeVdi(bytes: Bytes): Promise<Facts> {
  const header = await readWithin(bytes, 0, SECTOR, 'vdi', 'its header');
  if (header.readUInt32LE(0x4c) === DIFFERENCING) throw notSelfContained('vdi', 'a parent disk');
  return { format: 'vdi', virtualBytes: checkedSize(uint64(header, 0x170), 'vdi') };
}
