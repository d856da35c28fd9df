import { createHash } from 'node:crypto';
import { readFileSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { expect, test, vi } from 'vitest';
import { sha256 } from '../../../fixtures/image-server.ts';
import { digestInList } from '../../../src/toolkit/images/download/checksum-list.ts';
import { imageFields, imageRules } from '../../../src/toolkit/images/fields.ts';
import { identify } from '../../../src/toolkit/images/identity.ts';
import { obtainImage } from '../../../src/toolkit/images/image.ts';
import { listCache, pruneCache } from '../../../src/toolkit/images/prune.ts';
import { parseSource } from '../../../src/toolkit/images/source.ts';
import { bytesFrom, newServer, noise, quietly, scratch } from './support.ts';

const reads = vi.hoisted(() => [] as string[]);
vi.mock('../../../src/toolkit/images/files.ts', async (original) => {
  const files = await original<typeof import('../../../src/toolkit/images/files.ts')>();
  const borrowedChunks = (path: string, signal: AbortSignal) => reads.push(path) && files.borrowedChunks(path, signal);
  return { ...files, borrowedChunks };
});

const { signal } = quietly;
const DISK = noise(4096);
const [A, B, LONG] = ['a'.repeat(64), 'b'.repeat(64), 'c'.repeat(128)];
const OTHER = `SHA256 (other.img) = ${B}\n`;
const inList = (text: string, path = 'disk 1.img') =>
  digestInList(text, parseSource('http://127.0.0.1/SUMS'), parseSource(`http://127.0.0.1/${path}?v=1`));
const signed = (body: string) =>
  `${B}  disk 1.img\n-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n${body}\n-----BEGIN PGP SIGNATURE-----\n\nxyz\n-----END PGP SIGNATURE-----\n${B}  disk 1.img\n`;

test.each([
  [`${B}  old-disk 1.img\n${A}  disk 1.img\n`, `sha256:${A}`],
  [`${LONG.toUpperCase()} *./disk 1.img\r\n`, `sha512:${LONG}`],
  [`MD5 (disk 1.img) = ${'d'.repeat(32)}\nSHA256 (disk 1.img) = ${A}\nSHA512 (disk 1.img) = ${LONG}`, `sha256:${A}`],
  [signed(`# disk 1.img: 5 bytes\n- SHA256 (disk 1.img) = ${A}`), `sha256:${A}`],
  [`${A}\n`, `sha256:${A}`],
  // openSUSE names the build, and a digest made from a pipe has the name "-".
  [signed(`${A}  os-15.6.0-Cloud-Build1.2.qcow2`), `sha256:${A}`],
  [`${A}  -\n`, `sha256:${A}`],
  // Gentoo, with BLAKE2B first and last.
  [`# BLAKE2B HASH\n${B + B}  disk 1.img\n# SHA512 HASH\n${LONG}  disk 1.img\n${OTHER}`, `sha512:${LONG}`],
  [`# SHA512 HASH\n${LONG}  disk 1.img\n# WHIRLPOOL HASH\n${B + B}  disk 1.img\n`, `sha512:${LONG}`],
  [`BLAKE2b (disk 1.img) = ${LONG}\nSHA3-256 (disk 1.img) = ${B}\nSHA512/256 (disk 1.img) = ${B}`, `blake2b:${LONG}`],
  [`SHA2-256(disk 1.img)= ${A}\n${OTHER}`, `sha256:${A}`],
  [`SHA256 (disk 1.img) = ${Buffer.from(A, 'hex').toString('base64')}\n${OTHER}`, `sha256:${A}`],
  [`\ufeff${A}  disk 1.img\r\n${OTHER}`, `sha256:${A}`],
])('a checksum list is read: %#', (text, digest) => {
  expect(inList(text)).toBe(digest);
});

test.each([
  ['sha256sum', 'SHA256SUMS'],
  ['sha256sum -b', 'SHA256SUMS'],
  ['sha256sum -z', 'SHA256SUMS'],
  ['sha512sum --tag', 'CHECKSUM'],
  ['b2sum', 'b2sums.txt'],
  ['b2sum --tag', 'CHECKSUM'],
  ['openssl dgst -sha256', 'CHECKSUM'],
])('what %s writes is found, and verifies the download', async (command, listName) => {
  const { write, sh, path } = scratch();
  const server = await newServer();
  const names = ['disk (1).img', ...(command.startsWith('openssl') ? ['other'] : ['back\\slash', 'new\nline'])];
  for (const [at, name] of names.entries()) write(name, noise(512, at));
  await sh(`${command} * >.list`);
  const list = server.publish(listName, readFileSync(path('.list')));
  for (const [at, name] of names.entries())
    expect(await bytesFrom(server.publish(encodeURIComponent(name), noise(512, at)), list)).toEqual(noise(512, at));
});

test('a list with no single digest for the file is refused', () => {
  const folders = `${A}  amd64/disk.img\n${B}  arm64/disk.img\n`;
  expect(inList(folders, 'arm64/disk.img')).toBe(`sha256:${B}`);
  expect(() => inList(folders, 'disk.img')).toThrow('several checksums for "disk.img"');
  expect(() => inList(folders)).toThrow('no checksum for "disk 1.img"');
  expect(() => inList('<html></html>')).toThrow('holds no SHA-256, SHA-512 or BLAKE2b checksum');
});

test('the fields refuse what cannot work, and say what was likely meant', () => {
  expect(imageFields.checksum.parse(`SHA256:${A.toUpperCase()}`)).toBe(`sha256:${A}`);
  expect(imageFields.checksum.safeParse(A).error?.issues).toMatchObject([
    { params: { remedy: `Did you mean sha256:${A}?` } },
  ]);
  for (const text of [`sha256:${A}0`, `sha512:${A}`, `md5:${'d'.repeat(32)}`])
    expect(imageFields.checksum.safeParse(text).success).toBe(false);
  for (const text of ['ftp://127.0.0.1/a', 'http://', 'file://relative/a'])
    expect(imageFields.source.safeParse(text).success).toBe(false);
});

test("a list's digest is pinned until either URL changes, and no image is downloaded to plan", async () => {
  scratch();
  const server = await newServer();
  const source = server.publish('disk.img', DISK);
  const list = server.publish('SUMS', `${A}  disk.img\n`);
  const pinned = await identify(source, list, undefined, signal);
  server.publish('SUMS', `${B}  disk.img\n`);
  expect(await identify(source, list, pinned, signal)).toBe(pinned);
  expect(server.requests.map(({ path }) => path)).toEqual(['/SUMS']);

  const republished = await identify(source, list, undefined, signal);
  expect(republished).toContain(B);
  expect(imageRules.image.same(republished, pinned)).toBe(false);
  const mirrored = await identify(source, server.publish('MIRROR', `${A}  disk.img\n`), pinned, signal);
  expect(mirrored).not.toBe(pinned);
  expect(imageRules.image.same(mirrored, pinned)).toBe(true);
});

test('without a checksum the URL is the identity, and its secrets are no part of it', async () => {
  const of = (url: string) => identify(url, undefined, undefined, signal);
  const identity = await of('http://ann:hunter2@127.0.0.1/disk.img?token=hunter2');
  expect(identity).not.toMatch(/hunter2|ann/);
  expect(await of('http://bob:other@127.0.0.1/disk.img?token=hunter2')).toBe(identity);
  expect(imageRules.image.same(await of('http://127.0.0.1/v2/disk.img'), identity)).toBe(false);
});

test('a local file is hashed once, also across runs, and again when it changes under its old date', async () => {
  const path = scratch().write('my disk.img', DISK);
  const identity = await identify(path, undefined, undefined, signal);
  expect(identity).toBe(`sha256:${sha256(DISK)}`);
  vi.resetModules();
  const nextRun = await import('../../../src/toolkit/images/identity.ts');
  expect(await nextRun.identify(pathToFileURL(path).href, identity, undefined, signal)).toBe(identity);
  expect(reads.filter((read) => read === path)).toHaveLength(1);
  const sha512 = `sha512:${createHash('sha512').update(DISK).digest('hex')}`;
  expect(await identify(path, sha512, identity, signal)).toBe(identity);

  const { atime, mtime } = statSync(path);
  writeFileSync(path, noise(DISK.length, 2));
  utimesSync(path, atime, mtime);
  expect(await identify(path, undefined, identity, signal)).not.toBe(identity);
  await expect(identify(path, identity, identity, signal)).rejects.toThrow(`not ${identity}`);
  await expect(obtainImage({ source: path, image: identity }, quietly)).rejects.toThrow('changed since the plan');

  rmSync(path);
  expect(await identify(path, identity, identity, signal)).toBe(identity);
  await expect(identify(path, undefined, identity, signal)).rejects.toThrow('cannot read the image');
});

test('the cache serves all users, replaces a corrupt blob, asks again in a later run, and can be pruned', async () => {
  scratch();
  const server = await newServer();
  const source = server.publish('disk.img', DISK);
  const images = await Promise.all(Array.from({ length: 10 }, () => obtainImage({ source }, quietly)));
  expect(await bytesFrom(source)).toEqual(DISK);
  expect(server.requests).toHaveLength(1);

  writeFileSync(images[0]?.path ?? '', noise(DISK.length, 2));
  expect(await bytesFrom(source)).toEqual(DISK);
  expect(server.requests).toHaveLength(2);

  const later = vi.spyOn(performance, 'timeOrigin', 'get').mockReturnValue(Date.now() + 60_000);
  expect(await bytesFrom(source)).toEqual(DISK);
  expect(server.requests.at(-1)?.headers['if-none-match']).toBeDefined();
  server.publish('disk.img', noise(512, 3));
  expect(await bytesFrom(source)).toEqual(noise(512, 3));
  later.mockRestore();

  expect((await pruneCache(0, signal)).removed).toEqual([]);
  expect(() => readFileSync(images[0]?.path ?? '')).toThrow('ENOENT');
  expect(await listCache()).toMatchObject([{ source, sha256: sha256(noise(512, 3)) }]);
  expect((await pruneCache(Date.now() + 1, signal)).removed).toHaveLength(1);
  expect(await listCache()).toEqual([]);
});
