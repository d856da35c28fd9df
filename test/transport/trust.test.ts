import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { beforeEach, expect, test, vi } from 'vitest';
import {
  checkCertificates,
  pinByFingerprint,
  readAuthorities,
  readPem,
  systemAuthorities,
} from '../../src/transport/trust.ts';
import { scratch } from '../toolkit/images/support.ts';
import { newClient, serve } from './support.ts';

let folder: ReturnType<typeof scratch>;
let requests = 0;
beforeEach(() => {
  folder = scratch();
  requests = 0;
});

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

test('SSL_CERT_FILE counts only for a client that asks for the system authorities', async () => {
  const url = await serveTls(await certify('server'));
  vi.stubEnv('NODE_EXTRA_CA_CERTS', folder.path('missing.crt'));
  expect(await connects(url, { ca: systemAuthorities() })).toBe(false);
  vi.stubEnv('SSL_CERT_FILE', folder.path('server.crt'));
  expect(await connects(url, { ca: systemAuthorities() })).toBe(true);
  expect(await connects(url)).toBe(false);
});

test('a pinned certificate is accepted under any name, and no other is, not even one that it signed', async () => {
  const server = await certify('server', { address: '127.0.0.2' });
  const tls = { pinned: server.cert };
  expect(await connects(await serveTls(server), tls)).toBe(true);
  expect(await connects(await serveTls(await certify('other')), tls)).toBe(false);
  expect(await connects(await serveTls(await certify('child', { issuer: 'server' })), tls)).toBe(false);
});

test('a fingerprint, in either spelling, yields the certificate to pin without sending a request', async () => {
  const server = await certify('server');
  const url = await serveTls(server);
  const { fingerprint256 } = new X509Certificate(server.cert);
  const plain = fingerprint256.replaceAll(':', '').toLowerCase();
  for (const fingerprint of [fingerprint256, plain])
    expect(await pinByFingerprint(url, fingerprint, '')).toBe(server.cert);
  await expect(pinByFingerprint(url, '0'.repeat(64), 'Renew it.')).rejects.toMatchObject({
    message: `${url} shows the certificate ${plain}, not ${'0'.repeat(64)}`,
    remedy: 'Renew it.',
  });
  expect(requests).toBe(0);
});

test('a client certificate is presented to the server', async () => {
  const [server, client] = [await certify('server'), await certify('client')];
  const tls = { ...server, ca: client.cert, requestCert: true };
  const url = await serve(({ socket }, response) => response.end(socket.getPeerCertificate().subject.CN), tls);
  const { body } = await newClient({ ...client, ca: server.cert }).request({ url });
  expect(String(body)).toBe('client');
});

test('files that cannot be used are reported with their cause', async () => {
  const [one, other] = [await certify('one'), await certify('other')];
  expect(() => readPem(folder.path('missing.crt'), 'cacert')).toThrow(/^cannot read cacert: ENOENT/);
  expect(readAuthorities(folder.path('one.crt'), 'cacert', '')).toBe(one.cert);
  expect(() => readAuthorities(folder.path('one.key'), 'cacert', '')).toThrow('one.key holds no PEM certificate');
  expect(() => checkCertificates({ ...one, pinned: other.cert }, '')).not.toThrow();
  expect(() => checkCertificates({ ...one, key: other.key }, '')).toThrow('a certificate or key cannot be used');
  expect(() => checkCertificates({ ...one, pinned: '' }, '')).toThrow('a certificate or key cannot be used');
});
