/** Detects an image's format from its content, and rejects a file that is incomplete or not an image. */
import { open } from 'node:fs/promises';
import { compressionOf } from '../unpack/decompress.ts';
import { BadImage, type Bytes, cutShort, damaged, type Facts, notSelfContained, readWithin } from './facts.ts';
import { probeVdi, probeVhd, probeVhdx, probeVmdk } from './foreign-disks.ts';
import { probeQcow2 } from './qcow2.ts';

const SECTOR = 512;
const ISO_DESCRIPTOR = 0x8000;
const HEAD_BYTES = ISO_DESCRIPTOR + 2048;

const ARCHIVES = { 'PK\x03\x04': 'zip', '7z\xbc\xaf\x27\x1c': '7z', 'Rar!\x1a\x07': 'rar', '\x04\x22\x4d\x18': 'lz4' };

function has(head: Buffer, magic: string, at = 0): boolean {
  return head.toString('latin1', at, at + magic.length) === magic;
}

export function isTar(head: Buffer): boolean {
  return has(head, 'ustar', 257);
}

function refuseText(head: Buffer, size: number): void {
  const text = head.toString();
  if (/[^\P{Cc}\t\n\r]/u.test(text)) return;
  const remedy = 'Check that source names the file itself, and that it needs no login.';
  if (/^# Disk DescriptorFile|^createType\s*=/m.test(text)) throw notSelfContained('vmdk', 'other files');
  if (text.startsWith('version https://git-lfs'))
    throw new BadImage('is a Git LFS pointer, not an image', 'Run git lfs pull.');
  if (/^\s*<[!?a-z]/i.test(text)) throw new BadImage('is a web page, not an image', remedy);
  if (size % SECTOR !== 0) throw new BadImage('is text, not an image', remedy);
}

async function probeIso(bytes: Bytes): Promise<Facts> {
  const descriptor = await readWithin(bytes, ISO_DESCRIPTOR, 2048, 'ISO', 'its volume descriptor');
  const isPrimary = descriptor[0] === 1;
  if (isPrimary && descriptor.readUInt32LE(80) * descriptor.readUInt16LE(128) > bytes.size)
    throw cutShort('ISO', 'some of its data');
  return { format: 'iso', virtualBytes: bytes.size };
}

async function probeSquashfs(bytes: Bytes): Promise<Facts> {
  const header = await readWithin(bytes, 0, 96, 'squashfs', 'its header');
  if (header.readBigUInt64LE(40) > bytes.size) throw cutShort('squashfs', 'some of its data');
  return { format: 'squashfs', virtualBytes: bytes.size };
}

function probeTar(bytes: Bytes, tail: Buffer): Facts {
  if (bytes.size % SECTOR !== 0 || tail.some(Boolean)) throw damaged('tar archive', 'its end is missing');
  return { format: 'tar', virtualBytes: bytes.size };
}

export async function probe(bytes: Bytes): Promise<Facts> {
  const { size } = bytes;
  if (size === 0) throw new BadImage('is empty', 'Check source.');
  const head = await bytes.read(0, Math.min(size, HEAD_BYTES));
  if (has(head, 'QFI\xfb')) return probeQcow2(bytes);
  if (has(head, 'KDMV')) return probeVmdk(bytes);
  if (has(head, 'vhdxfile')) return probeVhdx(bytes);
  if (has(head, '\x7f\x10\xda\xbe', 0x40)) return probeVdi(bytes);
  if (has(head, 'hsqs')) return probeSquashfs(bytes);
  if (has(head, 'QED\0')) throw new BadImage('is a QED image', 'Convert it: qemu-img convert -O qcow2 IN OUT.');
  const tail = await bytes.read(Math.max(0, size - SECTOR), Math.min(size, SECTOR));
  if (has(head, 'conectix') || has(tail, 'conectix')) return probeVhd(bytes);
  if (isTar(head)) return probeTar(bytes, tail);
  const archive = Object.entries(ARCHIVES).find(([magic]) => has(head, magic))?.[1] ?? compressionOf(head);
  if (archive) throw new BadImage(`holds a ${archive} archive`, 'Unpack it, and give the image that is inside.');
  if (has(head, 'CD001', ISO_DESCRIPTOR + 1)) return probeIso(bytes);
  refuseText(head, size);
  return { format: 'raw', virtualBytes: size };
}

export async function withBytes<T>(path: string, use: (bytes: Bytes) => Promise<T>): Promise<T> {
  const file = await open(path);
  try {
    const read = async (offset: number, length: number) =>
      (await file.read(Buffer.alloc(length), 0, length, offset)).buffer;
    return await use({ size: (await file.stat()).size, read });
  } finally {
    await file.close();
  }
}
