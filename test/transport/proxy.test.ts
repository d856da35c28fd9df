import { createConnection } from 'node:net';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { redact } from '../../src/model/redaction.ts';
import { proxyFor } from '../../src/transport/proxy.ts';
import { sendWithRetries } from '../../src/transport/retry.ts';
import { fingerprintOf } from '../../src/transport/trust.ts';
import { newProject } from '../support/lab.ts';
import { certificates, listen, splice } from '../support/peers.ts';
import { AS_CURL, newClient, serve } from './support.ts';

beforeEach(() => {
  for (const name of Object.keys(process.env)) if (/_proxy$/i.test(name)) vi.stubEnv(name, undefined);
});
afterEach(() => vi.unstubAllEnvs());

const chosen = (url: string) => proxyFor(new URL(url))?.url.origin;

const AS_GO = [
  ['*.corp.example', 'nova.corp.example', true],
  ['corp.example:8443', 'corp.example:8443', true],
  ['corp.example:8443', 'corp.example', false],
  ['corp.example:80', 'corp.example', true],
  ['[fd00::1]:8443', '[fd00:0::1]:8443', true],
  ['fd00::/8', '[fd12::1]', true],
  ['fd00::/8,10.0.0.0/99', '10.0.0.1', false],
] as const;

test.each([...AS_CURL, ...AS_GO])('with no_proxy=%s, %s is reached directly: %s', (list, host, direct) => {
  vi.stubEnv('http_proxy', 'proxy.example:3128');
  vi.stubEnv('NO_PROXY', list);
  expect(chosen(`http://${host}/`)).toBe(direct ? undefined : 'http://proxy.example:3128');
});

test('the variable of the scheme comes before all_proxy, lower case before upper, and a bare host speaks HTTP', () => {
  vi.stubEnv('npm_config_proxy', 'npm.example');
  expect(chosen('https://a.example')).toBeUndefined();
  for (const name of ['ALL_PROXY', 'all_proxy', 'HTTPS_PROXY', 'https_proxy']) {
    vi.stubEnv(name, 'proxy.example:3128');
    expect(proxyFor(new URL('https://a.example'))?.variable).toBe(name);
  }
  expect(chosen('https://a.example')).toBe('http://proxy.example:3128');
  expect(proxyFor(new URL('http://a.example'))?.variable).toBe('all_proxy');
});

test('a proxy that cannot be used is named by its variable, without its password', () => {
  vi.stubEnv('ALL_PROXY', 'socks5h://ann:hunter2@proxy.example');
  expect(() => chosen('https://a.example')).toThrow(/^ALL_PROXY names a socks5h proxy, which vmctl cannot use$/);
  // With # ? or / in the password, the user would be taken for the host, and the password's start for the port.
  for (const rest of ['hunter2@proxy.example:port', ...[...'#?/'].map((sign) => `1234${sign}x@proxy.example`)]) {
    vi.stubEnv('https_proxy', `http://ann:${rest}`);
    expect(() => chosen('https://a.example')).toThrow(/^https_proxy is not a URL$/);
  }
});

/** Records the head of each CONNECT, and opens the tunnel unless `status` refuses it. */
async function tunnelling({ status = '200 OK', tls = false } = {}) {
  const heads: string[] = [];
  const { origin } = await listen(
    (client) =>
      client.once('data', (head) => {
        heads.push(String(head));
        client.write(`HTTP/1.1 ${status}\r\n\r\n`);
        const port = Number(/:(\d+) HTTP/.exec(String(head))?.[1]);
        if (status === '200 OK') splice(client, createConnection({ host: '127.0.0.1', port }));
      }),
    { tls },
  );
  return { origin, heads };
}

const secureServer = () =>
  serve(({ headers }, response) => response.end(headers['proxy-authorization'] ?? 'hello'), {
    cert: certificates().cert,
    key: certificates().key,
  });

test.each([false, true])('a pinned server is reached through one tunnel (TLS to the proxy: %s)', async (tls) => {
  const [proxy, url] = [await tunnelling({ tls }), await secureServer()];
  vi.stubEnv('https_proxy', proxy.origin.replace('//', '//ann:p%40ss-of-ann@'));
  const client = newClient({ fingerprint: fingerprintOf(certificates().cert, '') });
  if (tls) await expect(client.request({ url })).rejects.toMatchObject({ untrusted: true });
  vi.stubEnv('SSL_CERT_FILE', newProject().write(certificates().ca, 'ca.pem').path('ca.pem'));
  for (const _ of [1, 2]) expect(String((await client.request({ url })).body)).toBe('hello');
  expect(proxy.heads).toEqual([expect.stringContaining(`CONNECT ${new URL(url).host} HTTP/1.1`)]);
  expect(proxy.heads[0]).toContain(`Basic ${btoa('ann:p@ss-of-ann')}`);
  expect(redact('p@ss-of-ann')).not.toContain('ann');
  await expect(newClient({ ca: [] }).request({ url })).rejects.toMatchObject({ untrusted: true });
});

test.each(['http', 'https'])(
  'a login that the proxy refuses for %s is reported, and not sent again',
  async (scheme) => {
    const proxy = await tunnelling({ status: '407 Proxy Authentication Required' });
    vi.stubEnv('all_proxy', proxy.origin);
    const send = () => newClient().request({ url: `${scheme}://127.0.0.1:1/a?b` });
    await expect(sendWithRetries(send, { repeatable: true })).rejects.toMatchObject({
      message: `cannot connect to ${scheme}://127.0.0.1:1 through ${proxy.origin} (all_proxy): the proxy answered 407 Proxy Authentication Required`,
      remedy: expect.stringContaining('Check the login in all_proxy'),
      outcome: 'refused',
    });
    const line = scheme === 'http' ? 'GET http://127.0.0.1:1/a?b ' : 'CONNECT 127.0.0.1:1 ';
    expect(proxy.heads).toEqual([expect.stringContaining(line)]);
  },
);

test('401 for a tunnel, as tinyproxy answers a wrong password, is a refused login with a readable remedy', async () => {
  vi.stubEnv('https_proxy', (await tunnelling({ status: '401 Unauthorized' })).origin);
  const { remedy } = await newClient()
    .request({ url: 'https://127.0.0.1:1' })
    .catch((error) => error);
  expect(remedy).toContain('Check the login in https_proxy');
  expect(redact(remedy)).toBe(remedy);
});
