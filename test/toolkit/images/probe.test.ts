import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { brotliCompressSync, deflateSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { BadImage } from '../../../src/toolkit/images/probe/facts.ts';
import { probe } from '../../../src/toolkit/images/probe/probe.ts';
import { seedIso } from '../../../src/toolkit/machine/first-boot/iso.ts';
import { noise, scratch } from './support.ts';

const DISK = Buffer.concat([noise(192 * 1024), Buffer.alloc(700 * 1024), Buffer.alloc(70 * 1024, 'text'), noise(512)]);

function probeBytes(file: Buffer, name?: string) {
  const read = async (offset: number, length: number) => {
    if (!(offset >= 0 && offset + length <= file.length)) throw new Error('a read outside the file');
    return file.subarray(offset, offset + length);
  };
  return probe({ size: file.length, read }, name);
}

async function converted(options: string) {
  const { write, sh, path } = scratch();
  write('disk', DISK);
  const output = await sh(`qemu-img convert -f raw -O ${options} disk out; qemu-img info --output=json out`);
  return { file: readFileSync(path('out')), virtualBytes: JSON.parse(output)['virtual-size'] };
}

/** Overwrites bytes where headers and tables are, and sometimes cuts the file short. */
async function expectCleanUnderMutation(file: Buffer, regions: number[]) {
  const place = fc.tuple(fc.constantFrom(...regions), fc.oneof(fc.nat(127), fc.nat(511)));
  const edits = fc.array(fc.tuple(place, fc.oneof(fc.constantFrom(0, 0xff, 0x80, 1), fc.nat(255))), { minLength: 1 });
  const length = fc.oneof(fc.constant(file.length), fc.constant(file.length), fc.nat(file.length), fc.nat(600));
  let refused = 0;
  const property = fc.asyncProperty(edits, length, async (changes, kept) => {
    const saved = regions.map((start) => Buffer.from(file.subarray(start, start + 512)));
    for (const [[start, at], byte] of changes) file[start + at] = byte;
    const result = await probeBytes(file.subarray(0, kept)).catch((error) => error);
    for (const [at, start] of regions.entries()) saved[at]?.copy(file, start);
    if (result instanceof Error) {
      expect(result).toBeInstanceOf(BadImage);
      refused++;
    } else expect(Number.isSafeInteger(result.virtualBytes) && result.virtualBytes > 0).toBe(true);
  });
  await fc.assert(property, { seed: 5, numRuns: 400 });
  expect(refused).toBeGreaterThan(0);
}

describe.skipIf(spawnSync('qemu-img', ['--version']).error)('images that qemu-img made', () => {
  const QCOW2 = ['', '-c', '-o compat=0.10', '-o cluster_size=512', '-o extended_l2=on', '-o preallocation=metadata'];

  test.each(QCOW2)('qcow2 %s: read as qemu-img reads it, and refused wherever it is cut', async (options) => {
    const { file, virtualBytes } = await converted(`qcow2 ${options}`);
    expect(await probeBytes(file)).toEqual({ format: 'qcow2', virtualBytes });
    // The last cluster of the disk is mostly padding.
    for (let length = 50; length < file.length - 65_536; length += 9973)
      await expect(probeBytes(file.subarray(0, length))).rejects.toThrow('is an incomplete qcow2');
  });

  test.each([
    ['vmdk', 'vmdk', [0, 512]],
    ['vmdk -o subformat=streamOptimized', 'vmdk', [0, 512]],
    ['vhdx', 'vhdx', [0, 192 << 10, 3 << 20, (3 << 20) + 65_536]],
    ['vpc', 'vhd', [0]],
    ['vdi', 'vdi', [0]],
    ['qcow2', 'qcow2', [0, 0x10000, 0x30000, 0x40000]],
    ['qcow2 -c', 'qcow2', [0, 0x30000, 0x40000]],
  ])('%s: has its size, and gives a clean error when mutated', async (options, format, regions) => {
    const { file, virtualBytes } = await converted(options);
    expect(await probeBytes(file)).toEqual({ format, virtualBytes });
    await expectCleanUnderMutation(file, regions);
  });

  test.each([
    ['qcow2 -b disk -F raw out', 'names a backing file'],
    ['qcow2 -o data_file=data out 1M', 'names an external data file'],
    ['vmdk -o subformat=monolithicFlat out 1M', 'names other files'],
    ['vmdk -o subformat=twoGbMaxExtentSparse out 1M', 'names other files'],
    ['qcow out 1M', 'qcow of version 1'],
    ['qed out 1M', 'is a QED image'],
    ['parallels out 1M', 'is a Parallels image'],
  ])('create -f %s is refused', async (options, message) => {
    const { write, sh, path } = scratch();
    write('disk', DISK);
    await sh(`qemu-img create -f ${options}`);
    await expect(probeBytes(readFileSync(path('out')))).rejects.toThrow(message);
  });
});

test('an ISO is known, is refused when cut, and gives a clean error when mutated', async () => {
  const iso = seedIso({ user_data: 'a', meta_data: 'b' });
  expect(await probeBytes(iso)).toEqual({ format: 'iso', virtualBytes: iso.length });
  await expect(probeBytes(iso.subarray(0, -2048))).rejects.toThrow('is an incomplete ISO');
  await expectCleanUnderMutation(iso, [0, 0x8000]);
});

test.each([
  ['', 'is empty'],
  ['\n<html><body>Größe</body></html>'.padEnd(510), 'is a web page'],
  ['<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', 'is a web page'],
  ['{"message":"Not Found"}', 'is text'],
  ['version https://git-lfs.github.com/spec/v1\n', 'is a Git LFS pointer'],
  ['PK\x03\x04\0\0', 'holds a zip archive'],
  ['{"error": "denied"}'.padEnd(512), 'is text'],
  ['070701'.padEnd(110, '0').concat('disk.img\0'), 'holds a cpio archive'],
  ['LZIP\x01\x0c', 'holds an lzip archive'],
  ['VMA\0\0\0\0\x01', 'is in the Proxmox VMA format'],
  ['%PDF-1.7\n\0', 'is a PDF document'],
  ['hsqs\0\0', 'is an incomplete squashfs'],
])('%j is no image', async (text, message) => {
  await expect(probeBytes(Buffer.from(text))).rejects.toThrow(message);
});

test('anything else is raw', async () => {
  expect(await probeBytes(DISK)).toEqual({ format: 'raw', virtualBytes: DISK.length });
});

test.each([
  ['xz --format=lzma -0c disk >out', 'an lzma archive'],
  ['xz --format=lzma --lzma1=preset=0,lc=0,pb=0 -c disk >out', 'an lzma archive'],
  ['tar --format=v7 -cf out disk', 'a tar archive'],
])('what "%s" makes is not raw, even as a whole number of sectors', async (command, what) => {
  const { write, sh, path } = scratch();
  write('disk', DISK);
  await sh(`${command}; truncate -s %512 out`);
  await expect(probeBytes(readFileSync(path('out')))).rejects.toThrow(`holds ${what}`);
});

test('formats with a weak signature or none are refused on other signs', async () => {
  await expect(probeBytes(deflateSync(DISK))).rejects.toThrow('holds a zlib archive');
  await expect(probeBytes(brotliCompressSync(noise(4096)), 'disk.img.br')).rejects.toThrow('holds a Brotli archive');
  await expect(probeBytes(Buffer.from('\ufeff<html>', 'utf16le'))).rejects.toThrow('is a web page');
  const dmg = Buffer.concat([DISK, Buffer.from('koly\0\0\0\x04'.padEnd(512, '\0'))]);
  await expect(probeBytes(dmg)).rejects.toThrow('is a DMG image');
});

test('a kernel and an initramfs, which a domain boots directly, are raw', async () => {
  const member = (name) => `${'070701'.padEnd(110, '0')}${name}\0`;
  const files = [
    ['vmlinuz', Buffer.concat([Buffer.from('MZ'), noise(1001)])],
    ['boot.cpio', Buffer.from(member('.') + member('bin'))],
    ['initrd.lz', Buffer.from('5d00008000ffffffffffffffff0018', 'hex')],
  ];
  for (const [name, file] of files) expect(await probeBytes(file, name)).toMatchObject({ format: 'raw' });
});
