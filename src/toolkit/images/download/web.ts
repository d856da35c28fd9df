/** GET requests to web servers, with redirects, the system's authorities and retries. */

import { STATUS_CODES } from 'node:http';
import manifest from '../../../../package.json' with { type: 'json' };
import { ConnectionError } from '../../../transport/connection-error.ts';
import { HttpClient } from '../../../transport/http.ts';
import { RetryableError, retryAfterMs, withRetries } from '../../../transport/retry.ts';
import { messageOf, UserError } from '../../../util/errors.ts';
import { KiB, parseDuration } from '../../../util/units.ts';
import { TimedOut } from '../../../util/wait.ts';
import { decoded, labelOf, type Transfer } from '../source.ts';

const MOST_REDIRECTS = 10;
const LEAST_PROGRESS_BYTES = 64 * KiB;
const REDIRECTS = [301, 302, 303, 307, 308];

export type Response = Awaited<ReturnType<HttpClient['stream']>>;

function stallMs(): number {
  const text = process.env.VMCTL_DOWNLOAD_STALL || '30s';
  const ms = parseDuration(text);
  if (ms) return ms;
  throw new UserError(`VMCTL_DOWNLOAD_STALL is "${text}", which is not a duration`, 'Write it like 90s or 5m.');
}

export interface GetRequest {
  readonly url: URL;
  readonly signal: AbortSignal;
  readonly headers?: Readonly<Record<string, string | undefined>>;
  /** Whether a checksum will be verified afterwards. If so, a redirect to plain HTTP is allowed. */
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
export async function httpGet<T>(
  { url, signal, headers, verified }: GetRequest,
  use: (response: Response) => Promise<T>,
) {
  const client = new HttpClient();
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

export function statusError(url: URL, { status, headers }: Response): UserError {
  const answer = `${status} ${STATUS_CODES[status] ?? ''}`.trim();
  if (status === 408 || status === 429 || status >= 500)
    return new RetryableError(`it answered ${answer}`, retryAfterMs(headers));
  const remedy =
    status === 401 || status === 403
      ? 'A login goes in the URL, as https://user:password@host/; take it from a sensitive variable.'
      : 'Check the URL.';
  return new UserError(`${labelOf(url)} answered ${answer}`, remedy);
}

function isDownloadFailure(error: unknown): error is Error {
  return error instanceof RetryableError || error instanceof ConnectionError || error instanceof TimedOut;
}

function isUntrusted(error: unknown): boolean {
  return error instanceof ConnectionError && error.untrusted;
}

/** Runs `attempt` under the retry policy. `position` returns the bytes received so far, if the download can resume. */
export async function retryDownload<T>(
  url: URL,
  { signal, progress }: Transfer,
  attempt: () => Promise<T>,
  position?: () => number,
): Promise<T> {
  try {
    return await withRetries(attempt, {
      signal,
      // A few bytes for each attempt are no progress, or a server that trickles would be tried for ever.
      position: position && (() => Math.floor(position() / LEAST_PROGRESS_BYTES)),
      isTransient: (error) => !signal.aborted && isDownloadFailure(error) && !isUntrusted(error),
      onRetry: (error) => progress(`${messageOf(error)}; trying again`),
    });
  } catch (error) {
    signal.throwIfAborted();
    if (!isDownloadFailure(error)) throw error;
    const remedy = isUntrusted(error)
      ? 'If its authority is your own, name a file with that certificate in SSL_CERT_FILE.'
      : 'Check the server and any proxy, then try again.';
    throw new UserError(`cannot download ${labelOf(url)}: ${error.message}`, remedy);
  }
}
