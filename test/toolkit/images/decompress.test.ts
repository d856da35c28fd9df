import { spawnSync } from 'node:child_process';
import { readFileSync, statSync } from 'node:fs';
import { crc32, gzipSync } from 'node:zlib';
import { describe, expect, test, vi } from 'vitest';
import { sha256 } from '../../../fixtures/image-server.ts';
import { extentsOf } from '../../../src/toolkit/images/extents.ts';
import { obtainImage } from '../../../src/toolkit/images/image.ts';
import { listCache } from '../../../src/toolkit/images/prune.ts';
import { bytesFrom, noise, quietly, scratch } from './support.ts';

const KiB = 1024;
const DISK = Buffer.concat([noise(128 * KiB), Buffer.alloc(4096 * KiB), noise(64 * KiB, 2), Buffer.alloc(200 * KiB)]);

describe.each(['gzip', 'xz', 'zstd', 'bzip2'])('%s', (tool) => {
  test.each(['with', 'without'])('%s the tool: several streams are whole, and a cut one is refused', async (mode) => {
    const { write, sh, path } = scratch();
    write('a', DISK.subarray(0, 100_000));
    write('b', DISK.subarray(100_000));
    await sh(`${tool} -1c a >packed; ${tool} -1c b >>packed`);
    if (mode === 'without') vi.stubEnv('PATH', path('no-tools'));
    const packed = readFileSync(path('packed'));
    for (const length of [12, packed.length >> 2, packed.length - 5]) {
      const cut = write(`cut-${length}`, packed.subarray(0, length));
      await expect(bytesFrom(cut)).rejects.toThrow(`is a broken ${tool} archive`);
    }
    expect(await listCache()).toEqual([]);

    const image = await obtainImage({ source: path('packed') }, quietly);
    expect([sha256(readFileSync(image.path)), image.sha256]).toEqual([sha256(DISK), sha256(DISK)]);
    expect(statSync(image.path).blocks * 512).toBeLessThan(DISK.length / 4);
  });

  test.each(['with', 'without'])(
    '%s the tool: what surrounds the streams is read as the tool reads it',
    async (mode) => {
      const { write, path } = scratch();
      const run = (args, input) => spawnSync(tool, args, { input });
      const [a, b, empty] = [noise(70_000), noise(1680, 2), Buffer.alloc(0)].map((part) => run(['-1c'], part).stdout);
      const skippable = Buffer.from('5a2a4d1803000000616263', 'hex');
      const flipped = Buffer.from(a).fill(0x55, 30_000, 30_004);
      const layouts = {
        'a signature follows': [a, b, Buffer.from('# signature block')],
        'one byte follows': [a, Buffer.from('\n')],
        'zeroes follow': [a, Buffer.alloc(1024)],
        'three zeroes follow': [a, Buffer.alloc(3)],
        'zeroes lie between': [a, Buffer.alloc(8), b],
        'empty streams': [empty, a, empty, b, empty],
        'a skippable frame lies between, and follows': [a, skippable, b, skippable],
        'a skippable frame is cut': [a, skippable.subarray(0, -1)],
        'the second is cut in its signature': [a, b.subarray(0, 2)],
        'the second is cut in its header': [a, b.subarray(0, 5)],
        'the last byte is missing': [a, b.subarray(0, -1)],
        ...(tool === 'zstd' && { 'a skippable frame leads': [skippable, a] }),
        // The built-in zstd decoder ignores checksums.
        ...((tool !== 'zstd' || mode === 'with') && { 'bytes are wrong': [flipped] }),
      };
      const files = Object.entries(layouts).map(([name, parts]) => [name, Buffer.concat(parts)]);
      const byTool = files.map(([name, file]) => {
        const { status, stdout } = run(['-dc'], file);
        // gzip exits with 2 for a warning.
        return [name, status === 0 || (tool === 'gzip' && status === 2) ? sha256(stdout) : 'refused'];
      });
      if (mode === 'without') vi.stubEnv('PATH', path('no-tools'));
      const refused = (error) => (error.message.includes(`broken ${tool} archive`) ? 'refused' : error.message);
      const ours = [];
      for (const [name, file] of files) ours.push([name, await bytesFrom(write(name, file)).then(sha256, refused)]);
      expect(Object.fromEntries(ours)).toEqual(Object.fromEntries(byTool));
    },
  );
});

test('a gzip header may have every optional field', async () => {
  const packed = gzipSync(DISK);
  const header = Buffer.concat([packed.subarray(0, 10), Buffer.from('\x04\0BC\0\0disk.img\0a comment\0')]).fill(
    30,
    3,
    4,
  );
  const check = Buffer.alloc(4);
  check.writeUInt32LE(crc32(header));
  const file = Buffer.concat([header, check.subarray(0, 2), packed.subarray(10)]);
  expect(spawnSync('gzip', ['-t'], { input: file }).status).toBe(0);
  expect(sha256(await bytesFrom(scratch().write('disk.gz', file)))).toBe(sha256(DISK));
});

test('a tarball is named where it will not do, and handed over as published where it will', async () => {
  const { write, sh, path } = scratch();
  write('disk', DISK);
  await sh('tar -cf plain.tar disk; gzip -k plain.tar; head -c 20480 plain.tar >cut.tar; gzip -c plain.tar.gz >twice');
  for (const source of [path('plain.tar'), path('plain.tar.gz')]) {
    await expect(bytesFrom(source)).rejects.toThrow(/is a tar archive.*only these will do here: qcow2, raw, iso/);
    const expected = { path: source, format: 'tar', sha256: sha256(readFileSync(source)) };
    expect(await obtainImage({ source }, quietly, ['tar'])).toMatchObject(expected);
  }
  await expect(obtainImage({ source: path('cut.tar') }, quietly, ['tar'])).rejects.toThrow('its end is missing');
  await expect(bytesFrom(path('twice'))).rejects.toThrow('holds a gzip archive');
});

test('extents cover the file, leave zeroes out, and never complete for a file that changed', async () => {
  const { write } = scratch();
  const image = await obtainImage({ source: write('disk', DISK) }, quietly);
  const read = async () => {
    const extents = [];
    for await (const extent of extentsOf(image, quietly)) extents.push(extent);
    return extents;
  };
  const extents = await read();
  expect(extents.map(({ offset, length, data }) => [offset / KiB, length / KiB, data ? 'data' : 'hole'])).toEqual([
    [0, 128, 'data'],
    [128, 4096, 'hole'],
    [4224, 64, 'data'],
    [4288, 200, 'hole'],
  ]);
  expect(sha256(Buffer.concat(extents.map(({ data, length }) => data ?? Buffer.alloc(length))))).toBe(image.sha256);
  write('disk', noise(DISK.length));
  await expect(read()).rejects.toThrow('changed while it was being uploaded');
});
