/** The trust store: which servers a TLS connection accepts, and which certificate it presents. */
import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { type ConnectionOptions, connect, createSecureContext, type PeerCertificate, rootCertificates } from 'node:tls';
import { messageOf, UserError } from '../util/errors.ts';
import { ConnectionError } from './connection-error.ts';

/** Certificates and keys are PEM text. With no settings, Node's default authorities are trusted. */
export interface TlsSettings {
  /** The authorities to trust, instead of the default ones. */
  readonly ca?: string | readonly string[];
  readonly cert?: string;
  readonly key?: string;
  /** The server must present exactly this self-signed certificate. Its host names are not checked. */
  readonly pinned?: string;
  /** Accepts any certificate. */
  readonly insecure?: boolean;
}

const SYSTEM_BUNDLES = ['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt'];
const HANDSHAKE_MS = 30_000;

/** `what` names the file in the error, usually by its setting. */
export function readPem(path: string, what: string, remedy = `Check ${what}.`): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    throw new UserError(`cannot read ${what}: ${messageOf(error)}`, remedy);
  }
}

/** Like `readPem`, but rejects a file that holds no certificate. */
export function readAuthorities(path: string, what: string, remedy: string): string {
  const pem = readPem(path, what, remedy);
  if (pem.includes('BEGIN CERTIFICATE')) return pem;
  throw new UserError(`cannot read ${what}: ${path} holds no PEM certificate`, remedy);
}

/** Node's authorities, the system's bundle and the files that the environment names. Unreadable files are skipped. */
export function systemAuthorities(): string[] {
  const { NODE_EXTRA_CA_CERTS, SSL_CERT_FILE } = process.env;
  const extra = [NODE_EXTRA_CA_CERTS, SSL_CERT_FILE, ...SYSTEM_BUNDLES].flatMap((path) => {
    try {
      return path ? [readFileSync(path, 'utf8')] : [];
    } catch {
      return [];
    }
  });
  return [...rootCertificates, ...extra];
}

/** Completes the handshake and disconnects, so that no request reaches a server that has not been verified. */
function fetchCertificate(origin: string): Promise<X509Certificate | undefined> {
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

/** Returns the server's certificate, for use as `pinned`. Throws unless it has this SHA-256 fingerprint. */
export async function pinByFingerprint(origin: string, fingerprint: string, remedy: string): Promise<string> {
  const plain = (text = '') => text.replaceAll(':', '').toLowerCase();
  const shown = await fetchCertificate(origin);
  if (shown && plain(shown.fingerprint256) === plain(fingerprint)) return shown.toString();
  throw new UserError(
    `${origin} shows the certificate ${plain(shown?.fingerprint256)}, not ${plain(fingerprint)}`,
    remedy,
  );
}

/** Throws if a certificate is malformed, or if the key does not belong to the client certificate. */
export function checkCertificates({ cert, key, pinned }: TlsSettings, remedy: string): void {
  try {
    createSecureContext({ cert, key });
    if (pinned !== undefined) new X509Certificate(pinned);
  } catch (error) {
    throw new UserError(`a certificate or key cannot be used: ${messageOf(error)}`, remedy);
  }
}

/** Translates the settings for `node:tls` and `node:https`. */
export function tlsOptions({ ca, cert, key, pinned, insecure }: TlsSettings = {}): ConnectionOptions {
  const options = { ca: pinned ?? (typeof ca === 'object' ? [...ca] : ca), cert, key, rejectUnauthorized: !insecure };
  if (!pinned) return options;
  const { fingerprint256 } = new X509Certificate(pinned);
  const mismatch = Object.assign(new Error('its certificate is not the pinned one'), { code: 'CERT_NOT_PINNED' });
  const checkServerIdentity = (_: string, peer: PeerCertificate) =>
    peer.fingerprint256 === fingerprint256 ? undefined : mismatch;
  return { ...options, checkServerIdentity };
}
