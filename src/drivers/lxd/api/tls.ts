import {
  checkCertificates,
  fingerprintOf,
  readPem,
  systemAuthorities,
  type TlsSettings,
} from '../../../transport/trust.ts';
import { UserError } from '../../../util/errors.ts';
import type { Target } from './settings.ts';

export function tlsFor(target: Target): TlsSettings {
  if (!target.client_certificate || !target.client_key) {
    throw new UserError(
      `${target.url} needs a client certificate, and neither lxc nor incus has one`,
      'Run "openssl req -x509 -newkey rsa:4096 -nodes -days 3650 -subj /CN=vmctl -keyout client.key -out client.crt", and set client_certificate.',
    );
  }
  const { server_certificate: pinned, server_fingerprint } = target;
  const tls = {
    ca: pinned || server_fingerprint ? undefined : systemAuthorities([target.authority]),
    cert: readPem(target.client_certificate, 'client_certificate'),
    key: readPem(target.client_key, 'client_key'),
    fingerprint: pinned
      ? fingerprintOf(readPem(pinned, 'server_certificate'), 'server_certificate')
      : server_fingerprint,
  };
  checkCertificates(tls, 'Each must be PEM, and client_key must be the unencrypted key of client_certificate.');
  return tls;
}
