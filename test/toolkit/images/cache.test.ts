import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { answers, FAULTS, sha256 } from '../../../fixtures/image-server.ts';
import { conceal, redact } from '../../../src/model/redaction.ts';
import { obtainImage } from '../../../src/toolkit/images/image.ts';
import { listCache } from '../../../src/toolkit/images/prune.ts';
import { bytesFrom, newServer, noise, quietly, scratch } from './support.ts';

const [DISK, OTHER] = [noise(4096), noise(4096, 2)];
const digestOf = (file) => `sha256:${sha256(file)}`;

/** The name and content of every file in the cache. */
function everythingIn({ path }) {
  const files = readdirSync(path('cache'), { recursive: true, withFileTypes: true }).filter((file) => file.isFile());
  return files.map(({ parentPath, name }) => `${name} ${readFileSync(join(parentPath, name), 'latin1')}`).join('\n');
}

/** Writes what release 0.1.0 wrote for a download with a checksum. */
function asReleased({ path }, source, published, blob) {
  const entry = { source, sha256: sha256(blob), format: 'raw', virtualBytes: blob.length, checkedAt: 1, usedAt: 1 };
  const files = {
    [`blobs/${sha256(blob)}`]: blob,
    [`entries/${sha256(digestOf(published))}`]: JSON.stringify(entry),
    'digests/0': JSON.stringify({ path: '/CANARY-old/disk.img', stamp: '1 2 3 4', digest: digestOf(blob) }),
  };
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(path(`cache/images/${name}`)), { recursive: true });
    writeFileSync(path(`cache/images/${name}`), content);
  }
}

test('no secret, login or query reaches the cache, progress or an error', async () => {
  const folder = scratch();
  const server = await newServer();
  const decorated = (url) => `${url.replace('//', '//CANARY-user:CANARY-password@')}?sig=CANARY-query`;
  const whole = decorated(server.publish('CANARY-whole/CANARY-name.img', DISK));
  server.publish('CANARY%20%C3%A9/b.img', DISK);
  conceal(['CANARY-path', 'CANARY é', whole]);
  const remote = [decorated(server.publish('CANARY-path/a.img', DISK)), `${server.origin}/CANARY é/b.img`, whole];
  const local = [folder.write('CANARY-path.img', DISK), folder.write('CANARY-path.gz', gzipSync(DISK))];

  const said = [];
  const transfer = { ...quietly, progress: (text) => said.push(text) };
  const list = decorated(server.publish('SUMS', `${sha256(DISK)}  x\n${sha256(DISK)}  y\n`));
  for (const source of remote) {
    const fail = (checksum) => obtainImage({ source, checksum }, transfer).catch(({ message }) => said.push(message));
    await fail(digestOf(OTHER));
    await fail(list);
    server.next = [answers(403)];
    await fail();
    server.next = [FAULTS.resets];
  }
  for (const source of [...remote, ...local]) await obtainImage({ source }, transfer);
  expect(said.length).toBeGreaterThan(9);
  expect(redact(said.join('\n'))).not.toContain('CANARY');
  expect(everythingIn(folder)).not.toContain('CANARY');
  expect((await listCache()).map(({ source }) => source)).toContain(`${server.origin}/(sensitive)/a.img`);
});

test("the release's entries lose their folders, still serve, and get their source back when used", async () => {
  const folder = scratch();
  const server = await newServer();
  const packed = gzipSync(OTHER);
  asReleased(folder, `${server.origin}/CANARY-old/a.img`, DISK, DISK);
  asReleased(folder, `${server.origin}/CANARY-old/b.img.gz`, packed, OTHER);
  const sources = async () => (await listCache()).map(({ source }) => source.replace(server.origin, '')).sort();
  expect(await sources()).toEqual(['/.../a.img', '/.../b.img.gz']);
  expect(everythingIn(folder)).not.toContain('CANARY');
  expect(await bytesFrom(`${server.origin}/public/a.img`, digestOf(DISK))).toEqual(DISK);
  expect(await bytesFrom(`${server.origin}/public/b.img.gz`, digestOf(packed))).toEqual(OTHER);
  expect([await sources(), server.requests]).toEqual([['/public/a.img', '/public/b.img.gz'], []]);
});

test("the release's entry is not trusted for another blob, or for an archive that it took for raw", async () => {
  const folder = scratch();
  const source = (await newServer()).publish('disk.img', DISK);
  asReleased(folder, source, DISK, OTHER);
  expect(await bytesFrom(source, digestOf(DISK))).toEqual(DISK);
  const lzip = Buffer.from('LZIP\x01\x0c');
  asReleased(folder, source, lzip, lzip);
  await expect(bytesFrom(source, digestOf(lzip))).rejects.toThrow('holds an lzip archive');
});

test.each([
  ['plain', (file) => file],
  ['compressed', gzipSync],
])('an entry for a %s file that points at another blob is no hit', async (_, pack) => {
  const { path } = scratch();
  const server = await newServer();
  const [wanted, other] = [DISK, OTHER].map((file, at) => [
    server.publish(`${at}.gz`, pack(file)),
    digestOf(pack(file)),
  ]);
  await Promise.all([bytesFrom(...wanted), bytesFrom(...other)]);
  const [entry, otherEntry] = [wanted, other].map(([, digest]) => path(`cache/images/entries/${sha256(digest)}`));
  for (const text of [readFileSync(entry, 'utf8').replace(sha256(DISK), sha256(OTHER)), readFileSync(otherEntry)]) {
    writeFileSync(entry, text);
    expect(await bytesFrom(...wanted)).toEqual(DISK);
  }
  expect(server.requests).toHaveLength(4);
});
