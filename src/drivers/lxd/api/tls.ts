import { checkCertificates, pinByFingerprint, readPem, type TlsSettings } from '../../../transport/trust.ts';
import { UserError } from '../../../util/errors.ts';
import type { Target } from './settings.ts';

async function pinnedCertificate(target: Target): Promise<string | undefined> {
  const { url = '', server_certificate, server_fingerprint } = target;
  if (server_certificate) return readPem(server_certificate, 'server_certificate');
  if (!server_fingerprint) return undefined;
  const remedy = 'Check the address. If the certificate was renewed, give its new fingerprint or a new token.';
  return pinByFingerprint(url, server_fingerprint, remedy);
}

export async function tlsFor(target: Target): Promise<TlsSettings> {
  if (!target.client_certificate || !target.client_key) {
    throw new UserError(
      `${target.url} needs a client certificate, and neither lxc nor incus has one`,
      'Run "openssl req -x509 -newkey rsa:4096 -nodes -days 3650 -subj /CN=vmctl -keyout client.key -out client.crt", and set client_certificate.',
    );
  }
  const tls = {
    cert: readPem(target.client_certificate, 'client_certificate'),
    key: readPem(target.client_key, 'client_key'),
    pinned: await pinnedCertificate(target),
  };
  checkCertificates(tls, 'Each must be PEM, and client_key must be the unencrypted key of client_certificate.');
  return tls;
}
