/** The trust store: which servers a TLS connection accepts, and which certificate it presents. */
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { delimiter, join } from 'node:path';
import type { Duplex } from 'node:stream';
import { connect, createSecureContext, rootCertificates, type SecureContext } from 'node:tls';
import { HostError, messageOf, UserError } from '../util/errors.ts';
import { hostOf } from './url.ts';

/** Certificates and keys are PEM text. With no settings, the system's authorities are trusted. */
export interface TlsSettings {
  /** The authorities to trust, instead of the system's. */
  readonly ca?: string | readonly string[];
  readonly cert?: string;
  readonly key?: string;
  /** The SHA-256 of the one certificate that the server may present. Its issuer, names and dates are not checked. */
  readonly fingerprint?: string;
  /** Accepts any certificate. */
  readonly insecure?: boolean;
}

/** Those of Debian, Red Hat, SUSE, and Alpine and macOS. */
const SYSTEM_BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/ssl/cert.pem',
];
const CERTIFICATE = /-----BEGIN (TRUSTED )?CERTIFICATE-----[^-]+-----END (TRUSTED )?CERTIFICATE-----/g;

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

function orNone(read: () => string[]): string[] {
  try {
    return read();
  } catch {
    return [];
  }
}

/**
 * Node's authorities, the system's bundle, those that the environment names, and those in `files`. As in OpenSSL, a
 * file that cannot be read is skipped.
 */
export function systemAuthorities(files: readonly (string | undefined)[] = []): string[] {
  const { NODE_EXTRA_CA_CERTS, SSL_CERT_FILE, SSL_CERT_DIR = '' } = process.env;
  const inFolders = SSL_CERT_DIR.split(delimiter).flatMap((folder) =>
    orNone(() => readdirSync(folder).map((name) => join(folder, name))),
  );
  const found = [NODE_EXTRA_CA_CERTS, SSL_CERT_FILE, ...files, ...inFolders, ...SYSTEM_BUNDLES].flatMap((path) =>
    path ? orNone(() => readFileSync(path, 'utf8').match(CERTIFICATE) ?? []) : [],
  );
  // Most are in several of these places, and parsing them is slow.
  return [...new Map([...rootCertificates, ...found].map((pem) => [pem.replace(/\s/g, ''), pem])).values()];
}

/** Throws if a certificate is malformed, or if the key does not belong to the client certificate. */
export function checkCertificates({ cert, key }: TlsSettings, remedy: string): void {
  try {
    createSecureContext({ ca: [], cert, key });
  } catch (error) {
    throw new UserError(`a certificate or key cannot be used: ${messageOf(error)}`, remedy);
  }
}

/** `what` names the certificate in the error. */
export function fingerprintOf(pem: string, what: string): string {
  try {
    return new X509Certificate(pem).fingerprint256;
  } catch (error) {
    throw new UserError(`${what} cannot be used: ${messageOf(error)}`, 'It must be a PEM certificate.');
  }
}

const plain = (fingerprint = '') => fingerprint.replaceAll(':', '').toLowerCase();

export class NotPinned extends HostError {}

/** Makes the TLS connections of one client. */
export class Trust {
  private context?: SecureContext;

  constructor(private readonly settings: TlsSettings = {}) {}

  /** Resolves once the server is verified, so that no request can reach one that is not. */
  async secure(socket: Duplex, url: URL, signal: AbortSignal): Promise<Duplex> {
    const { ca, cert, key, fingerprint, insecure } = this.settings;
    const rejectUnauthorized = !insecure && !fingerprint;
    this.context ??= createSecureContext({
      cert,
      key,
      ca: rejectUnauthorized ? [ca ?? systemAuthorities()].flat() : [],
    });
    const host = hostOf(url);
    const servername = isIP(host) ? undefined : host;
    const secured = connect({ socket, host, servername, rejectUnauthorized, secureContext: this.context });
    await once(
      secured.on('error', () => {}),
      'secureConnect',
      { signal },
    );
    if (!fingerprint) return secured;
    const shown = plain(secured.getPeerCertificate().fingerprint256);
    if (shown === plain(fingerprint)) return secured;
    throw new NotPinned(`${url.origin} shows the certificate ${shown}, not ${plain(fingerprint)}`, 'refused');
  }
}
