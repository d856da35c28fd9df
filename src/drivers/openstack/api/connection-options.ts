/** What the options say about TLS and timeouts, and which of them vmctl does not follow. */
import {
  checkCertificates,
  readAuthorities,
  readPem,
  systemAuthorities,
  type TlsSettings,
} from '../../../transport/trust.ts';
import { expandHome } from '../../../util/directories.ts';
import { own } from '../../../util/json.ts';
import type { Options } from './cloud-files.ts';

const YES = /^(true|yes|on|1)$/i;
const NO = /^(false|no|off|0)$/i;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** The major version that vmctl speaks with each service. */
const API_VERSIONS = { identity: '3', compute: '2', network: '2', image: '2', volume: '3', block_storage: '3' };
const NOT_FOLLOWED =
  /^(profile|passcode|auth_methods|system_scope|rate_limit|concurrency|(\w+_)?(default_microversion|connect_retries|status_code_retries))$/;

export function tlsFor({ cacert, cert, key, insecure = '', verify = 'true' }: Options): TlsSettings {
  const remedy = 'Check the path, its permissions and its content.';
  const unverified = YES.test(insecure) || NO.test(verify);
  // A `verify` that is not a boolean is the path of the authorities.
  const authorities = cacert ?? (YES.test(verify) ? undefined : verify);
  const trusted = () =>
    authorities
      ? readAuthorities(expandHome(authorities), cacert ? 'cacert' : 'verify', remedy)
      : systemAuthorities([process.env.REQUESTS_CA_BUNDLE || process.env.CURL_CA_BUNDLE]);
  const tls = {
    ca: unverified ? undefined : trusted(),
    cert: cert && readPem(expandHome(cert), 'cert', remedy),
    key: cert && readPem(expandHome(key ?? cert), 'key', remedy),
    insecure: unverified,
  };
  if (cert) checkCertificates(tls, 'cert and key must be PEM, and key must be the unencrypted key of cert.');
  return tls;
}

/** How long a call may stay silent, if the options say. */
export function stallMsOf({ api_timeout }: Options): number | undefined {
  const ms = Number(api_timeout) * 1000;
  return ms > 0 && ms <= LONGEST_TIMER_MS ? ms : undefined;
}

function isIgnored(name: string, value: string): boolean {
  if (name === 'api_timeout') return stallMsOf({ api_timeout: value }) === undefined;
  const [, disabled = ''] = /^has_(\w+)$/.exec(name) ?? [];
  if (own(API_VERSIONS, disabled)) return NO.test(value);
  const spoken = own(API_VERSIONS, /^(\w+)_api_version$/.exec(name)?.[1] ?? '');
  return spoken ? (/\d+/.exec(value)?.[0] ?? spoken) !== spoken : NOT_FOLLOWED.test(name);
}

/** The options that change how the official client logs in or calls, and that vmctl does not follow. */
export function ignoredOptions(options: Options): string[] {
  return Object.entries(options).flatMap(([name, value]) => (value && isIgnored(name, value) ? name : []));
}
