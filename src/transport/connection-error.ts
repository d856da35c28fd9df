import { codeOf, HostError, messageOf } from '../util/errors.ts';

const NEVER_CONNECTED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|ENOENT|EACCES|EHOSTUNREACH|ENETUNREACH)$/;
const UNTRUSTED = /CERT|SELF_SIGNED|UNABLE_TO_VERIFY/;

/**
 * A request got no complete response. Its outcome is `refused` if it was never sent, and `unknown` otherwise.
 * The message names only the origin, since paths and queries may hold secrets.
 */
export class ConnectionError extends HostError {
  /** The server's certificate was not accepted. */
  readonly untrusted: boolean;
  readonly code: string;

  constructor(origin: string, error: unknown, known: { unsent?: boolean; remedy?: string } = {}) {
    const code = codeOf(error) ?? '';
    const untrusted = UNTRUSTED.test(code);
    const unsent = known.unsent || untrusted || NEVER_CONNECTED.test(code);
    super(
      `${unsent ? 'cannot connect to' : 'lost the connection to'} ${origin}: ${messageOf(error)}`,
      unsent ? 'refused' : 'unknown',
      known.remedy ??
        (untrusted
          ? 'Name the certificate of its authority in SSL_CERT_FILE, and check the host name.'
          : 'Check the address and the server.'),
    );
    this.code = code;
    this.untrusted = untrusted;
  }
}
