import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { beforeEach, expect, test, vi } from 'vitest';
import { answers, FAULTS, type ImageServer, sha256, sound, unframed } from '../../../fixtures/image-server.ts';
import { obtainImage } from '../../../src/toolkit/images/image.ts';
import { listCache } from '../../../src/toolkit/images/prune.ts';
import { listen, stalls } from '../../support/peers.ts';
import { bytesFrom, newServer, noise, quietly, scratch } from './support.ts';

const DISK = noise(512 * 1024);
const CHECKSUM = `sha256:${sha256(DISK)}`;
const digestFrom = async (source: string, checksum?: string) => `sha256:${sha256(await bytesFrom(source, checksum))}`;

let folder: ReturnType<typeof scratch>;
let server: ImageServer;
let url: string;
beforeEach(async () => {
  folder = scratch();
  server = await newServer();
  url = server.publish('disk.img', DISK);
});

test.each(['resets', 'truncates', 'stalls'] as const)('a server that %s is asked for the rest', async (fault) => {
  if (fault === 'stalls') vi.stubEnv('VMCTL_DOWNLOAD_STALL', '1s');
  server.next = [FAULTS[fault]];
  expect(await digestFrom(url)).toBe(CHECKSUM);
  expect(server.requests.at(-1)?.headers).toMatchObject({
    range: expect.stringMatching(/^bytes=[1-9]\d*-$/),
    'if-range': `"${sha256(DISK).slice(0, 16)}"`,
  });
});

test('a file that changes between attempts is never pieced together, even where If-Range is ignored', async () => {
  for (const [at, ignoresIfRange] of [false, true].entries()) {
    const newer = noise(DISK.length, 2);
    const address = server.publish(`${at}.img`, DISK);
    server.next = [
      (reply, response) => {
        server.publish(`${at}.img`, newer);
        FAULTS.resets(reply, response);
      },
      (reply, response) => {
        const from = Number(/\d+/.exec(server.requests.at(-1)?.headers.range ?? '')?.[0]);
        const range = { 'content-range': `bytes ${from}-${newer.length - 1}/${newer.length}` };
        const rest = { status: 206, headers: { etag: reply.headers.etag, ...range }, body: newer.subarray(from) };
        sound(ignoresIfRange ? rest : reply, response);
      },
    ];
    expect(await digestFrom(address)).toBe(`sha256:${sha256(newer)}`);
  }
});

test('with neither a validator nor a checksum, it starts again rather than resume', async () => {
  server.etags = false;
  server.next = [FAULTS.resets];
  expect(await digestFrom(url)).toBe(CHECKSUM);
  expect(server.requests.map(({ headers }) => headers.range)).toEqual([undefined, undefined]);
});

test('a body of no stated length is whole only once it has ended in the same place twice', async () => {
  Object.assign(server, { etags: false, ranges: false, next: [FAULTS.truncates], always: unframed });
  expect(await digestFrom(url)).toBe(CHECKSUM);
  expect(server.requests).toHaveLength(3);
});

test('wrong bytes are refused and not kept, and a corrupt first half is downloaded again', async () => {
  server.next = [FAULTS.corrupts];
  await expect(bytesFrom(url, CHECKSUM)).rejects.toThrow(new RegExp(`disk.img has sha256:\\w+, not ${CHECKSUM}`));
  expect(await listCache()).toEqual([]);
  expect(readdirSync(folder.path('cache/images/work'))).toEqual([]);

  server.next = [(reply, response) => FAULTS.resets({ ...reply, body: noise(DISK.length, 3) }, response)];
  expect(await digestFrom(url, CHECKSUM)).toBe(CHECKSUM);
});

test('a download that was interrupted carries on in the next run', async () => {
  const stop = new AbortController();
  server.next = [FAULTS.resets];
  const interrupted = { signal: stop.signal, progress: () => stop.abort(new Error('stopped')) };
  await expect(obtainImage({ source: url }, interrupted)).rejects.toThrow('stopped');
  expect(await digestFrom(url)).toBe(CHECKSUM);
  expect(server.requests.at(-1)?.headers.range).toMatch(/^bytes=[1-9]/);
});

test('transient errors are retried a few times, and permanent ones are not', async () => {
  server.next = [answers(503), answers(429, { 'retry-after': '0' })];
  expect(await digestFrom(url)).toBe(CHECKSUM);
  await expect(bytesFrom(`${server.origin}/gone.img?token=hunter2`)).rejects.toThrow(
    /gone.img answered 404 Not Found$/,
  );
  expect(server.requests).toHaveLength(4);
  server.always = answers(502);
  await expect(bytesFrom(`${server.origin}/busy.img`)).rejects.toThrow(/cannot download .*502 Bad Gateway/);
  expect(server.requests).toHaveLength(9);
  expect(readdirSync(folder.path('cache/images/work'))).toEqual([]);
});

test('a login follows redirects on its own host only, and stays out of the cache', async () => {
  const mirror = await newServer();
  server.next = [answers(302, { location: '/moved' }), answers(307, { location: mirror.publish('disk.img', DISK) })];
  expect(await digestFrom(url.replace('//', '//ann:p%40ss@'))).toBe(CHECKSUM);
  const login = `Basic ${btoa('ann:p@ss')}`;
  expect(server.requests.map(({ headers }) => headers.authorization)).toEqual([login, login]);
  expect(mirror.requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
  expect((await listCache()).map(({ source }) => source)).toEqual([url]);

  server.always = answers(302, { location: '/again' });
  await expect(bytesFrom(`${url}?loop`)).rejects.toThrow('redirects more than 10 times');
  server.always = answers(302, { location: 'file:///etc/hostname' });
  await expect(bytesFrom(`${url}?file`)).rejects.toThrow('not a web address');
});

test('TLS is verified, against extra authorities too, and is given up only under a checksum', async () => {
  await folder.sh(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
    -subj /CN=test -addext subjectAltName=IP:127.0.0.1`);
  const secure = await newServer({ key: readFileSync(folder.path('key')), cert: readFileSync(folder.path('cert')) });
  const address = secure.publish('disk.img', DISK);
  await expect(bytesFrom(address)).rejects.toThrow(/self.signed certificate/);
  for (const variable of ['SSL_CERT_FILE', 'NODE_EXTRA_CA_CERTS']) {
    vi.stubEnv('SSL_CERT_FILE', '').stubEnv(variable, folder.path('cert'));
    expect(await digestFrom(`${address}?${variable}`)).toBe(CHECKSUM);
  }
  secure.always = answers(302, { location: url });
  await expect(bytesFrom(address)).rejects.toThrow('which has no TLS');
  expect(await digestFrom(address, CHECKSUM)).toBe(CHECKSUM);
});

test('a download from a server that stays silent, trickles or freezes gives up', async () => {
  vi.stubEnv('VMCTL_DOWNLOAD_STALL', '100ms');
  const start = 'HTTP/1.1 200 OK\r\netag: "a"\r\naccept-ranges: bytes\r\ncontent-length: 9999999\r\n\r\nx';
  const givesUp = async (handle) =>
    expect(bytesFrom(`${(await listen(handle)).origin}/disk.img`)).rejects.toThrow(/cannot download .*timed out/);
  await Promise.all(Object.values(stalls(start)).map(givesUp));
});

test('a server that sends a byte more with each attempt is not tried for ever', async () => {
  vi.stubEnv('VMCTL_DOWNLOAD_STALL', '100ms');
  server.always = (reply, response) => FAULTS.stalls({ ...reply, body: reply.body.subarray(0, 2) }, response);
  await expect(bytesFrom(url)).rejects.toThrow(/cannot download .*timed out/);
  expect(server.requests.length).toBeLessThanOrEqual(5);
});

test('the proxy variables are honoured', async () => {
  const origin = await newServer();
  for (const name of ['no_proxy', 'NO_PROXY']) vi.stubEnv(name, '');
  vi.stubEnv('http_proxy', server.origin);
  expect(await digestFrom(`${origin.origin}/disk.img`)).toBe(CHECKSUM);
  expect(origin.requests).toEqual([]);
});

test('a checksum covers the file as published, and drivers get that of the final bytes', async () => {
  const packed = gzipSync(DISK);
  const source = server.publish('disk.img.gz', packed);
  await expect(bytesFrom(source, CHECKSUM)).rejects.toThrow(`has sha256:${sha256(packed)}`);
  const checksum = `sha512:${createHash('sha512').update(packed).digest('hex')}`;
  expect(await obtainImage({ source, checksum }, quietly)).toMatchObject({
    format: 'raw',
    fileBytes: DISK.length,
    sha256: sha256(DISK),
  });
});

test('an error page that comes with status 200 is refused', async () => {
  server.next = [answers(200, { 'content-length': 32 }, '<!DOCTYPE html><p>Please log in.')];
  await expect(bytesFrom(url)).rejects.toThrow('disk.img is a web page, not an image');
  expect(await digestFrom(url)).toBe(CHECKSUM);
});
