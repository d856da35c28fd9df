import { readdirSync, readFileSync } from 'node:fs';
import { Readable } from 'node:stream';
import { expect, test, vi } from 'vitest';
import { answers, FAULTS } from '../../../fixtures/image-server.ts';
import { obtainImage } from '../../../src/toolkit/images/image.ts';
import { limitFor } from '../../../src/toolkit/images/limit.ts';
import { withBytes } from '../../../src/toolkit/images/probe/probe.ts';
import { declaredSize } from '../../../src/toolkit/images/unpack/declared-size.ts';
import { GiB, MiB } from '../../../src/util/units.ts';
import { bytesFrom, newServer, noise, quietly, scratch } from './support.ts';

const disk = vi.hoisted(() => ({ isFull: false }));
vi.mock('node:fs/promises', async (original) => {
  const fs = await original<typeof import('node:fs/promises')>();
  return { ...fs, statfs: async (path) => ({ ...(await fs.statfs(path)), ...(disk.isFull && { bavail: 10 }) }) };
});

const leftIn = ({ path }) => ['work', 'blobs'].flatMap((folder) => readdirSync(path(`cache/images/${folder}`)));

function endless(_, response) {
  const chunk = noise(MiB);
  new Readable({
    read() {
      this.push(chunk);
    },
  }).pipe(response);
}

test('an endless stream is stopped at the limit, or before the disk is full, and nothing is kept', async () => {
  const folder = scratch();
  const server = Object.assign(await newServer(), { always: endless });
  vi.stubEnv('VMCTL_IMAGE_LIMIT', '4MiB');
  await expect(bytesFrom(`${server.origin}/a.img`)).rejects.toMatchObject({
    message: `${server.origin}/a.img is more than the limit of 4MiB`,
    remedy: expect.stringContaining('VMCTL_IMAGE_LIMIT='),
  });
  vi.stubEnv('VMCTL_IMAGE_LIMIT', '100MiB');
  disk.isFull = true;
  await expect(bytesFrom(`${server.origin}/a.img`).finally(() => (disk.isFull = false))).rejects.toThrow(
    'does not fit',
  );
  expect([leftIn(folder), server.requests.length]).toEqual([[], 2]);
});

test('a stated length over the default limit is refused before the body is read', async () => {
  scratch();
  const server = Object.assign(await newServer(), { always: answers(200, { 'content-length': 65 * GiB }, 'x') });
  await expect(bytesFrom(`${server.origin}/a.img`)).rejects.toThrow('is more than the limit of 64GiB');
});

test.each(['gzip', 'xz', 'zstd', 'bzip2'])('a %s bomb is refused, until the limit is raised', async (tool) => {
  const folder = scratch();
  await folder.sh(`head -c 3M /dev/zero | ${tool} -1 >one; cat one one >bomb`);
  vi.stubEnv('VMCTL_IMAGE_LIMIT', '4MiB');
  await expect(bytesFrom(folder.path('bomb'))).rejects.toThrow('bomb unpacks to more than the limit of 4MiB');
  expect(leftIn(folder)).toEqual([]);
  vi.stubEnv('VMCTL_IMAGE_LIMIT', '6MiB');
  expect(await obtainImage({ source: folder.path('bomb') }, quietly)).toMatchObject({ fileBytes: 6 * MiB });
});

test('an archive that states its size is refused without being unpacked', async () => {
  const { write, sh, path } = scratch();
  // The header of a frame of 1 TiB, and then nothing that would unpack.
  const zstd = write('huge.zst', Buffer.from('28b52ffdc4580000000000010000ffffff', 'hex'));
  await expect(bytesFrom(zstd)).rejects.toThrow('unpacks to more than the limit of 64GiB');
  await sh('head -c 6M /dev/zero | xz -0 --block-size=1M >a.xz; printf broken | dd of=a.xz bs=1 seek=30 conv=notrunc');
  await expect(bytesFrom(path('a.xz'))).rejects.toThrow('broken xz archive');
  vi.stubEnv('VMCTL_IMAGE_LIMIT', '5.9MiB');
  await expect(bytesFrom(path('a.xz'))).rejects.toThrow('unpacks to more than the limit');
});

test.each([
  ['xz', 'xz -0 --block-size=1M <disk', 1],
  ['zstd', 'zstd -c disk', 1],
  ['zstd', 'cat disk | zstd --no-check', 0.9],
])('the size of two streams is read from what %s writes: %s', async (compression, command, leastShare) => {
  const { write, sh, path } = scratch();
  const { length } = readFileSync(write('disk', Buffer.concat([noise(100_001), Buffer.alloc(4 * MiB)])));
  await sh(`${command} >one; cat one one >two`);
  const size = await withBytes(path('two'), (bytes) => declaredSize(bytes, compression));
  expect(size).toBeLessThanOrEqual(2 * length);
  expect(size).toBeGreaterThanOrEqual(2 * length * leastShare);
});

test("a disk's size replaces the default limit, but not one that was set", () => {
  scratch();
  expect([undefined, 2 * GiB, 500 * GiB].map(limitFor)).toEqual([64 * GiB, 5 * GiB, 1001 * GiB]);
  vi.stubEnv('VMCTL_IMAGE_LIMIT', '200GiB');
  expect(limitFor(2 * GiB)).toBe(200 * GiB);
  vi.stubEnv('VMCTL_IMAGE_LIMIT', '200');
  expect(limitFor).toThrow('not a size');
});

test('users that share a download each keep their own deadline', async () => {
  scratch();
  const server = Object.assign(await newServer(), { next: [FAULTS.stalls] });
  const source = server.publish('disk.img', noise(4096));
  const start = () => {
    const stop = new AbortController();
    const result = obtainImage({ source }, { signal: stop.signal, progress() {} }).catch((error) => error);
    return { result, expire: () => stop.abort(new Error('expired')) };
  };
  const first = start();
  await vi.waitUntil(() => server.requests.length > 0, 20_000);
  const [hasty, patient] = [start(), start()];
  await new Promise((resolve) => setTimeout(resolve, 50));
  for (const user of [hasty, first]) {
    user.expire();
    expect(await user.result).toMatchObject({ message: 'expired' });
  }
  expect(await patient.result).toMatchObject({ fileBytes: 4096 });
});
