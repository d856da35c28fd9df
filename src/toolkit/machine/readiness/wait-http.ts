import { conceal, redactOutput } from '../../../model/redaction.ts';
import { ConnectionError } from '../../../transport/connection-error.ts';
import { HttpClient, type HttpResponse } from '../../../transport/http.ts';
import { MiB } from '../../../util/units.ts';
import { TimedOut, withDeadline } from '../../../util/wait.ts';
import type { HttpCheck } from '../fields.ts';
import { parseHttpUrl, URL_REMEDY } from './http-url.ts';
import type { GuestRoute } from './route.ts';
import { NotYet, tailOf } from './watch.ts';

const TRY_MS = 30_000;
const BODY_BYTES = MiB;
const CERTIFICATE_REMEDY =
  'Give its authority as wait_for.http.ca, and use a name or an address that it is issued for.';

/** Reads until `isEnough`, the limit or the end. */
async function readBody(body: AsyncIterable<Buffer>, isEnough: (read: Buffer) => boolean): Promise<Buffer> {
  let read = Buffer.alloc(0);
  for await (const chunk of body) {
    read = Buffer.concat([read, chunk]).subarray(0, BODY_BYTES);
    if (read.length === BODY_BYTES || isEnough(read)) break;
  }
  return read;
}

/** A server may quote the request, so the URL's path and query are left out. */
function excerpt(body: Buffer, { pathname, search }: URL): string {
  const parts = [search.slice(1), pathname.slice(1)].filter((part) => part.length > 7);
  // A body that was cut at the limit may end in the middle of a secret.
  const end = body.length === BODY_BYTES ? body.lastIndexOf('\n') : -1;
  const text = tailOf(
    parts.reduce(
      (rest, part) => rest.replaceAll(part, '…'),
      redactOutput(body.toString('utf8', 0, end > 0 ? end : undefined)),
    ),
    5,
  );
  return text && `. Its body ended:\n${text}`;
}

async function judge({ status, body }: HttpResponse<AsyncIterable<Buffer>>, check: HttpCheck, url: URL): Promise<void> {
  const wanted = check.status === undefined ? undefined : [check.status].flat();
  const { contains } = check;
  if (!(wanted?.includes(status) ?? (status >= 200 && status < 300))) {
    const quoted = excerpt(await readBody(body, () => false).catch(() => Buffer.alloc(0)), url);
    throw new NotYet(`${url.origin} answered with status ${status}, not ${wanted?.join(' or ') ?? '2xx'}${quoted}`);
  }
  if (contains === undefined) return;
  const read = await readBody(body, (sofar) => sofar.includes(contains));
  if (read.includes(contains)) return;
  const part = read.length === BODY_BYTES ? 'the first MiB of its body' : 'its body';
  throw new NotYet(`${url.origin} answered with status ${status}, but ${part} lacks the text${excerpt(read, url)}`);
}

/** Makes one request. Messages name only the origin, since the rest of a URL may hold secrets. */
export async function askHttp(given: string | HttpCheck, route: GuestRoute, parent: AbortSignal): Promise<void> {
  const check = typeof given === 'string' ? { url: given } : given;
  const url = parseHttpUrl(check.url);
  // A guest may have only an IPv6 address at first, which does not fit a URL that was written for IPv4.
  if (!url) throw new NotYet('wait_for.http is not an http or https URL once self is filled in', URL_REMEDY);
  conceal([url.password, decodeURIComponent(url.password)]);
  const secure = url.protocol === 'https:';
  const connection = await route.connectForHttp(
    url.hostname.replace(/^\[|]$/g, ''),
    Number(url.port || (secure ? 443 : 80)),
  );
  const client = new HttpClient({
    tls: secure ? { ca: check.ca, insecure: check.insecure } : {},
  });
  const expired = () => new TimedOut(`a request to ${url.origin}`, TRY_MS);
  try {
    await withDeadline(TRY_MS, parent, expired, async (signal) =>
      judge(await client.stream({ url, connection, signal }), check, url),
    );
  } catch (error) {
    throw error instanceof ConnectionError && error.untrusted ? new NotYet(error.message, CERTIFICATE_REMEDY) : error;
  } finally {
    connection?.destroy();
    await client.close();
  }
}
