import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:tls';
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { checkCertificates, fingerprintOf, readAuthorities, readPem } from '../../src/transport/trust.ts';
import { scratch } from '../toolkit/images/support.ts';
import { newClient, serve } from './support.ts';

let folder: ReturnType<typeof scratch>;
let requests = 0;
beforeEach(() => {
  folder = scratch();
  requests = 0;
});

afterEach(() => vi.unstubAllEnvs());

/** Makes a certificate for `address`. It is self-signed unless `issuer` names an earlier one. */
async function certify(name, { address = '127.0.0.1', issuer = '' } = {}) {
  await folder.sh(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${name} \
    -addext subjectAltName=IP:${address} -keyout ${name}.key -out ${name}.crt \
    ${issuer && `-CA ${issuer}.crt -CAkey ${issuer}.key`}`);
  const [cert, key] = ['crt', 'key'].map((end) => readFileSync(folder.path(`${name}.${end}`), 'utf8'));
  return { cert, key };
}

const serveTls = (tls) => serve((_, response) => response.end(String(++requests)), tls);

const connects = (url, tls?) =>
  newClient(tls)
    .request({ url })
    .then(
      () => true,
      (error) => (error.untrusted && error.outcome === 'refused' ? false : Promise.reject(error)),
    );

test('a server is trusted only if its authority is given and its certificate names it', async () => {
  const [authority, other] = [await certify('authority'), await certify('other')];
  const url = await serveTls(await certify('server', { issuer: 'authority' }));
  const misnamed = await serveTls(await certify('misnamed', { issuer: 'authority', address: '127.0.0.2' }));
  expect(await connects(url)).toBe(false);
  expect(await connects(url, { ca: other.cert })).toBe(false);
  expect(await connects(misnamed, { ca: authority.cert })).toBe(false);
  expect(requests).toBe(0);
  expect(await connects(url, { ca: authority.cert })).toBe(true);
  expect(await connects(misnamed, { insecure: true })).toBe(true);
});

test.each([
  ['SSL_CERT_FILE', () => folder.path('server.crt')],
  ['NODE_EXTRA_CA_CERTS', () => folder.path('server.crt')],
  ['SSL_CERT_DIR', () => `${folder.path('missing')}:${folder.path('.')}`],
])('%s counts for every client that names no authority of its own', async (variable, value) => {
  const [server, other] = [await certify('server'), await certify('other')];
  const url = await serveTls(server);
  vi.stubEnv(variable, folder.path('missing.crt'));
  expect(await connects(url)).toBe(false);
  vi.stubEnv(variable, value());
  expect(await connects(url)).toBe(true);
  expect(await connects(url, { ca: other.cert })).toBe(false);
});

test('a pinned certificate is accepted under any name and from any issuer, with its fingerprint in either spelling', async () => {
  await certify('authority');
  for (const issuer of ['', 'authority']) {
    const server = await certify('server', { address: '127.0.0.2', issuer });
    const url = await serveTls(server);
    const spelt = fingerprintOf(server.cert, '');
    for (const fingerprint of [spelt, spelt.replaceAll(':', '').toLowerCase()])
      expect(await connects(url, { fingerprint })).toBe(true);
  }
});

test('no request reaches a server with another certificate than the pinned one, not even one that it signed', async () => {
  const fingerprint = fingerprintOf((await certify('server')).cert, '');
  for (const issuer of ['', 'server']) {
    const url = await serveTls(await certify('other', { issuer }));
    await expect(newClient({ fingerprint }).request({ url })).rejects.toMatchObject({
      message: expect.stringMatching(/shows the certificate [\da-f]{64}, not [\da-f]{64}$/),
      outcome: 'refused',
    });
  }
  expect(requests).toBe(0);
});

test('a client certificate is presented to the server', async () => {
  const [server, client] = [await certify('server'), await certify('client')];
  const tls = { ...server, ca: client.cert, requestCert: true };
  const url = await serve(({ socket }, response) => response.end(socket.getPeerCertificate().subject.CN), tls);
  const { body } = await newClient({ ...client, ca: server.cert }).request({ url });
  expect(String(body)).toBe('client');
});

test('with TLS 1.3, a server that is not the pinned one does not see the client certificate', async () => {
  const [server, client] = [await certify('server'), await certify('client')];
  const impostor = createServer({ ...server, requestCert: true, rejectUnauthorized: false, minVersion: 'TLSv1.3' });
  onTestFinished(() => void impostor.close());
  await once(impostor.listen(0, '127.0.0.1'), 'listening');
  const handshake = Promise.race(
    ['secureConnection', 'tlsClientError'].map((event) => once(impostor, event).then(() => event)),
  );
  const url = `https://127.0.0.1:${impostor.address().port}`;
  await expect(newClient({ ...client, fingerprint: 'ab'.repeat(32) }).request({ url })).rejects.toThrow('shows the');
  expect(await handshake).toBe('tlsClientError');
});

test('files that cannot be used are reported with their cause', async () => {
  const [one, other] = [await certify('one'), await certify('other')];
  expect(() => readPem(folder.path('missing.crt'), 'cacert')).toThrow(/^cannot read cacert: ENOENT/);
  expect(readAuthorities(folder.path('one.crt'), 'cacert', '')).toBe(one.cert);
  expect(() => readAuthorities(folder.path('one.key'), 'cacert', '')).toThrow('one.key holds no PEM certificate');
  expect(() => checkCertificates(one, '')).not.toThrow();
  expect(() => checkCertificates({ ...one, key: other.key }, '')).toThrow('a certificate or key cannot be used');
  expect(() => fingerprintOf('', 'server_certificate')).toThrow('server_certificate cannot be used');
});
