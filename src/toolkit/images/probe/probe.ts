/** Detects an image's format from its content, and rejects a file that is incomplete or not an image. */
import { open } from 'node:fs/promises';
import { BadImage, type Bytes, cutShort, damaged, type Facts, readWithin } from './facts.ts';
import { probeVdi, probeVhd, probeVhdx, probeVmdk } from './foreign-disks.ts';
import { refuseUnlessRaw } from './not-raw.ts';
import { probeQcow2 } from './qcow2.ts';

const SECTOR = 512;
const ISO_DESCRIPTOR = 0x8000;
const HEAD_BYTES = ISO_DESCRIPTOR + 2048;

function has(head: Buffer, magic: string, at = 0): boolean {
  return head.toString('latin1', at, at + magic.length) === magic;
}

export function isTar(head: Buffer): boolean {
  return has(head, 'ustar', 257);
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

/** `name` is the file's name as published. */
export async function probe(bytes: Bytes, name = ''): Promise<Facts> {
  const { size } = bytes;
  if (size === 0) throw new BadImage('is empty', 'Check source.');
  const head = await bytes.read(0, Math.min(size, HEAD_BYTES));
  if (has(head, 'QFI\xfb')) return probeQcow2(bytes);
  if (has(head, 'KDMV')) return probeVmdk(bytes);
  if (has(head, 'vhdxfile')) return probeVhdx(bytes);
  if (has(head, '\x7f\x10\xda\xbe', 0x40)) return probeVdi(bytes);
  if (has(head, 'hsqs')) return probeSquashfs(bytes);
  const tail = await bytes.read(Math.max(0, size - SECTOR), Math.min(size, SECTOR));
  if (has(head, 'conectix') || has(tail, 'conectix')) return probeVhd(bytes);
  if (isTar(head)) return probeTar(bytes, tail);
  refuseUnlessRaw(head, tail, size, name);
  if (has(head, 'CD001', ISO_DESCRIPTOR + 1)) return probeIso(bytes);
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

export function probeFile(path: string, name: string): Promise<Facts> {
  return withBytes(path, (bytes) => probe(bytes, name));
}
