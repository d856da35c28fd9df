/** GET requests as a browser or curl would make them: redirects, extra authorities, and patience with passing faults. */
import { readFileSync } from 'node:fs';
import { STATUS_CODES } from 'node:http';
import { rootCertificates } from 'node:tls';
import manifest from '../../../package.json' with { type: 'json' };
import { ConnectionError, HttpClient } from '../../transport/http.ts';
import { UserError } from '../../util/errors.ts';
import { parseDuration } from '../../util/units.ts';
import { sleep, TimedOut } from '../../util/wait.ts';
import { decoded, labelOf, type Transfer } from './source.ts';

const MOST_REDIRECTS = 10;
const MOST_FRUITLESS_ATTEMPTS = 5;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 60_000;
const REDIRECTS = [301, 302, 303, 307, 308];
const SYSTEM_AUTHORITIES = ['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt'];

export type Response = Awaited<ReturnType<HttpClient['stream']>>;

/** A fault that another attempt may not meet. */
export class RetryableError extends UserError {
  constructor(
    message: string,
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

function stallMs(): number {
  const text = process.env.VMCTL_DOWNLOAD_STALL || '30s';
  const ms = parseDuration(text);
  if (ms) return ms;
  throw new UserError(`VMCTL_DOWNLOAD_STALL is "${text}", which is not a duration`, 'Write it like 90s or 5m.');
}

function authorities(): string[] {
  const { NODE_EXTRA_CA_CERTS, SSL_CERT_FILE } = process.env;
  const extra = [NODE_EXTRA_CA_CERTS, SSL_CERT_FILE, ...SYSTEM_AUTHORITIES].flatMap((path) => {
    try {
      return path ? [readFileSync(path, 'utf8')] : [];
    } catch {
      return [];
    }
  });
  return [...rootCertificates, ...extra];
}

export interface Visit {
  readonly url: URL;
  readonly signal: AbortSignal;
  readonly headers?: Readonly<Record<string, string | undefined>>;
  /** A checksum will vouch for the bytes, so a mirror without TLS will do. */
  readonly verified?: boolean;
}

function basicLogin({ username, password }: URL): string | undefined {
  if (!username && !password) return undefined;
  return `Basic ${Buffer.from(`${decoded(username)}:${decoded(password)}`).toString('base64')}`;
}

function redirected(from: URL, location: string, verified: boolean | undefined): URL {
  const to = URL.canParse(location, from.href) ? new URL(location, from) : undefined;
  if (!to || !/^https?:$/.test(to.protocol))
    throw new UserError(`${labelOf(from)} redirects to something that is not a web address`, 'Check the URL.');
  if (from.protocol === 'https:' && to.protocol === 'http:' && !verified) {
    const remedy = 'Use a mirror with TLS, or give the digest itself as checksum.';
    throw new UserError(`${labelOf(from)} redirects to ${to.origin}, which has no TLS`, remedy);
  }
  return to;
}

/** Follows redirects, and hands the last response to `use`. The URL's login goes only to its own origin. */
export async function visit<T>({ url, signal, headers, verified }: Visit, use: (response: Response) => Promise<T>) {
  const client = new HttpClient({ tls: { ca: authorities() } });
  try {
    let at = new URL(url);
    for (let hop = 0; hop <= MOST_REDIRECTS; hop++) {
      const authorization = basicLogin(at) ?? (at.origin === url.origin ? basicLogin(url) : undefined);
      at.username = '';
      at.password = '';
      const own = { 'user-agent': `vmctl/${manifest.version}`, 'accept-encoding': 'identity', authorization };
      const response = await client.stream({ url: at, signal, stallMs: stallMs(), headers: { ...own, ...headers } });
      const { location } = response.headers;
      try {
        if (!REDIRECTS.includes(response.status) || !location) return await use(response);
      } finally {
        response.cancel();
      }
      at = redirected(at, location, verified);
    }
    throw new UserError(`${labelOf(url)} redirects more than ${MOST_REDIRECTS} times`, 'Check the URL.');
  } finally {
    await client.close();
  }
}

export function refusalOf(url: URL, { status, headers }: Response): UserError {
  const answer = `${status} ${STATUS_CODES[status] ?? ''}`.trim();
  if (status === 408 || status === 429 || status >= 500)
    return new RetryableError(`it answered ${answer}`, (Number(headers['retry-after']) || 0) * 1000);
  const remedy =
    status === 401 || status === 403
      ? 'A login goes in the URL, as https://user:password@host/; take it from a sensitive variable.'
      : 'Check the URL.';
  return new UserError(`${labelOf(url)} answered ${answer}`, remedy);
}

/** Repeats `attempt` with backoff for as long as `reached` keeps growing, and a few times when it does not. */
export async function persist<T>(
  url: URL,
  { signal, progress }: Transfer,
  attempt: () => Promise<T>,
  reached: () => number = () => 0,
): Promise<T> {
  let furthest = reached();
  for (let fruitless = 1; ; fruitless++) {
    try {
      return await attempt();
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof RetryableError || error instanceof ConnectionError || error instanceof TimedOut))
        throw error;
      const failure = (remedy: string) => new UserError(`cannot download ${labelOf(url)}: ${error.message}`, remedy);
      if (error instanceof ConnectionError && /CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(error.code))
        throw failure('If its authority is your own, name a file with that certificate in SSL_CERT_FILE.');
      if (reached() > furthest) [furthest, fruitless] = [reached(), 0];
      if (fruitless >= MOST_FRUITLESS_ATTEMPTS) throw failure('Check the server and any proxy, then try again.');
      progress(`${error.message}; trying again`);
      const askedMs = error instanceof RetryableError ? Math.min(error.retryAfterMs, LONGEST_PAUSE_MS) : 0;
      await sleep(Math.max(askedMs, FIRST_PAUSE_MS * 2 ** (fruitless - 1)), signal);
    }
  }
}
