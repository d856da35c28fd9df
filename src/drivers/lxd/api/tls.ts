import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { connect, createSecureContext } from 'node:tls';
import { ConnectionError, type TlsSettings } from '../../../transport/http.ts';
import { messageOf, UserError } from '../../../util/errors.ts';
import type { Target } from './settings.ts';

const HANDSHAKE_MS = 30_000;

export function readPem(path: string, what: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    throw new UserError(`cannot read ${what}: ${messageOf(error)}`, `Check ${what}.`);
  }
}

/** Shakes hands and hangs up: nothing is sent to a server that has not been verified. */
function shownCertificate(origin: string): Promise<X509Certificate | undefined> {
  const { hostname, port } = new URL(origin);
  return new Promise((resolve, reject) => {
    const host = hostname.replace(/^\[|]$/g, '');
    const socket = connect({ host, port: Number(port || 443), rejectUnauthorized: false, timeout: HANDSHAKE_MS });
    socket.on('secureConnect', () => {
      resolve(socket.getPeerX509Certificate());
      socket.destroy();
    });
    socket.on('timeout', () => socket.destroy(new Error('it did not answer')));
    socket.on('error', (error) => reject(new ConnectionError(origin, error)));
  });
}

async function pinOf({ url = '', server_certificate, server_fingerprint }: Target): Promise<string | undefined> {
  if (server_certificate) return readPem(server_certificate, 'server_certificate');
  if (!server_fingerprint) return undefined;
  const plain = (fingerprint = '') => fingerprint.replaceAll(':', '').toLowerCase();
  const shown = await shownCertificate(url);
  if (shown && plain(shown.fingerprint256) === plain(server_fingerprint)) return shown.toString();
  throw new UserError(
    `${url} shows the certificate ${plain(shown?.fingerprint256)}, not ${plain(server_fingerprint)}`,
    'Check the address. If the certificate was renewed, give its new fingerprint or a new token.',
  );
}

export async function tlsFor(target: Target): Promise<TlsSettings> {
  if (!target.client_certificate || !target.client_key) {
    throw new UserError(
      `${target.url} needs a client certificate, and neither lxc nor incus has one`,
      'Run "openssl req -x509 -newkey rsa:4096 -nodes -days 3650 -subj /CN=vmctl -keyout client.key -out client.crt", and set client_certificate.',
    );
  }
  const cert = readPem(target.client_certificate, 'client_certificate');
  const key = readPem(target.client_key, 'client_key');
  const pinned = await pinOf(target);
  try {
    createSecureContext({ cert, key });
    if (pinned !== undefined) new X509Certificate(pinned);
  } catch (error) {
    throw new UserError(
      `a certificate or key cannot be used: ${messageOf(error)}`,
      'Each must be PEM, and client_key must be the unencrypted key of client_certificate.',
    );
  }
  return { cert, key, pinned };
}
