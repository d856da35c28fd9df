import { readFileSync } from 'node:fs';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { HttpClient } from '../../src/transport/http.ts';
import { Interrupted } from '../../src/util/errors.ts';
import { TimedOut } from '../../src/util/wait.ts';
import { newProject } from '../support/lab.ts';
import { certificates, listen, stalls } from '../support/peers.ts';
import { newClient, serve } from './support.ts';

afterEach(() => vi.unstubAllEnvs());

async function asProxy(handle, scheme) {
  const peer = await listen(handle);
  for (const name of ['no_proxy', 'NO_PROXY']) vi.stubEnv(name, '');
  vi.stubEnv(`${scheme}_proxy`, peer.origin);
  return { peer, url: `${scheme}://127.0.0.1:1/`, client: newClient() };
}

const ROUTES = {
  async HTTP(handle) {
    const peer = await listen(handle);
    return { peer, url: peer.origin, client: newClient() };
  },
  async HTTPS(handle) {
    const peer = await listen(handle, { tls: true });
    return { peer, url: peer.origin, client: newClient({ ca: certificates().ca }) };
  },
  async 'a unix socket'(handle) {
    const path = newProject().path('s');
    return { peer: await listen(handle, { path }), url: 'http://lxd/', client: new HttpClient({ socketPath: path }) };
  },
  'a proxy': (handle) => asProxy(handle, 'http'),
};

const TLS_RECORD = Buffer.from([0x16, 3, 3, 0x3f, 0]);
const CASES = [
  ...Object.entries(ROUTES).map(([name, route]) => ({ name, route, start: undefined })),
  { name: 'HTTP, in the headers', route: ROUTES.HTTP, start: 'HTTP/1.1 200 OK\r\nx: ' },
  { name: 'a tunnel', route: (handle) => asProxy(handle, 'https'), start: 'HTTP/1.1 200 OK\r\nx: ' },
  {
    name: 'a TLS handshake',
    start: TLS_RECORD,
    async route(handle) {
      const found = await ROUTES.HTTP(handle);
      return { ...found, url: found.url.replace('http', 'https') };
    },
  },
];

describe.each(CASES)('over $name', ({ route, start }) => {
  test.each(Object.entries(stalls(start)))('a request to a peer that %s ends, and hangs up', async (_, handle) => {
    const { peer, url, client } = await route(handle);
    const hungUp = () => vi.waitFor(() => expect(peer.open.size).toBe(0), { timeout: 30_000, interval: 5 });
    const arrived = () => vi.waitFor(() => expect(peer.open.size).toBe(1), { timeout: 30_000, interval: 5 });
    const failure = (request) => client.request({ url, ...request }).catch((error) => error);

    const timedOut = await failure({ stallMs: 100 });
    expect([timedOut.constructor, timedOut.outcome]).toEqual([TimedOut, 'unknown']);
    await hungUp();

    const stop = new AbortController();
    const interrupted = failure({ signal: stop.signal });
    await arrived();
    stop.abort(new Interrupted());
    expect(await interrupted).toBeInstanceOf(Interrupted);
    await hungUp();

    const closed = failure({});
    await arrived();
    await client.close();
    expect(await closed).toMatchObject({ message: 'the connection was closed', outcome: 'unknown' });
    await hungUp();
    expect(await failure({})).toBe(await closed);
  });
});

test('a request that waits for a free connection can be aborted, and is never sent', async () => {
  const seen: string[] = [];
  const held = [];
  const origin = await serve(({ url }, response) => (seen.push(url) === 1 ? held.push(response) : response.end()));
  const client = new HttpClient({ maxConnections: 1 });
  onTestFinished(() => client.close());
  const stop = new AbortController();
  const first = client.request({ url: `${origin}/first` });
  const second = client.request({ url: `${origin}/second`, signal: stop.signal });
  await vi.waitFor(() => expect(seen).toEqual(['/first']), { timeout: 30_000 });
  stop.abort(new Interrupted());
  await expect(second).rejects.toThrow(Interrupted);
  held[0].end();
  await Promise.all([first, client.request({ url: `${origin}/third` })]);
  expect(seen).toEqual(['/first', '/third']);
});

test('a burst of requests shares no more connections than the limit', async () => {
  const ports = new Set();
  const url = await serve(({ socket }, response) => response.end(String(ports.add(socket.remotePort).size)));
  const client = new HttpClient({ maxConnections: 3 });
  onTestFinished(() => client.close());
  await Promise.all(Array.from({ length: 50 }, () => client.request({ url })));
  expect(ports.size).toBe(3);
});

test.runIf(process.platform === 'linux')(
  'a connection that waits for its first reply sends TCP keepalives',
  async () => {
    const { origin, port } = await listen(stalls()['stays silent']);
    newClient()
      .request({ url: origin })
      .catch(() => {});
    // The columns are the remote address, the state (established), the queues, and the timer (keepalive).
    const line = new RegExp(`:0*${port.toString(16)} 01 \\S+ 02:`, 'i');
    await expect.poll(() => readFileSync('/proc/net/tcp', 'utf8'), { timeout: 20_000 }).toMatch(line);
  },
);
