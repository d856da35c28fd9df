import { readFile, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { messageOf, UserError } from '../../../util/errors.ts';
import { cached } from '../../../util/json.ts';
import { suggest } from '../../../util/suggest.ts';
import { MiB } from '../../../util/units.ts';
import { TimedOut, withDeadline } from '../../../util/wait.ts';
import { type Algorithm, algorithmOf } from '../digest.ts';
import { decoded, parseSource, type Source } from '../source.ts';
import { httpGet, type Response, retryDownload, statusError } from './web.ts';

const LARGEST_LIST_BYTES = 16 * MiB;
const LIST_DEADLINE_MS = 120_000;

const DIGEST_BYTES = { sha256: 32, sha512: 64, blake2b: 64 } satisfies Record<Algorithm, number>;
/** In order of preference. */
const ALGORITHMS = Object.keys(DIGEST_BYTES) as Algorithm[];

const BSD_LINE = /^([\w/-]+) ?\((.+)\) ?= ?([\w+/]+=*)$/;
const GNU_LINE = /^(?:(\w+):)?([\da-f]{32,})(?:[ \t]+\*?(.+))?$/is;
/** Gentoo's and Flatcar's lists have several algorithms, each under a heading such as "# BLAKE2B HASH". */
const HEADING = /^# *([\w-]+) HASH$/i;

interface Listed {
  /** Undefined in a file that holds a digest and nothing else. */
  readonly name: string | undefined;
  readonly digest: string;
}

/** Without a `tag`, the length tells the algorithm. Returns undefined for one that vmctl does not use. */
function digestOf(tag: string | undefined, written: string): string | undefined {
  const bytes = Buffer.from(written, /^[\da-f]+$/i.test(written) ? 'hex' : 'base64');
  const named = tag
    ?.toLowerCase()
    .replace(/^sha2?-/, 'sha')
    .replace(/^blake2b-?512$/, 'blake2b');
  const algorithm = ALGORITHMS.find((name) => name === (named ?? name) && DIGEST_BYTES[name] === bytes.length);
  return algorithm && `${algorithm}:${bytes.toString('hex')}`;
}

/** sha256sum starts a line with a backslash if it has escaped the name. */
function unescaped(name: string): string {
  return name.replace(/\\([\\nr])/g, (_, letter: string) => ({ n: '\n', r: '\r' })[letter] ?? letter);
}

/** In a clear-signed list, only the signed part is read. The signature itself is not checked. */
function entriesOf(text: string, list: Source): Listed[] {
  const start = Math.max(0, text.indexOf('-----BEGIN PGP SIGNED MESSAGE-----'));
  const [signed = ''] = text.slice(start).split('\n-----BEGIN PGP SIGNATURE-----');
  // b2sum's lines look like sha512sum's, so only the name of the list can tell them apart.
  let heading = /(^|[._-])(b2(sums?)?|blake2b?(sums?)?)(\.txt|\.asc)?$/i.test(list.fileName) ? 'blake2b' : undefined;
  return signed.split(signed.includes('\0') ? '\0' : '\n').flatMap((written) => {
    const line = written.trim().replace(/^- /, '');
    heading = HEADING.exec(line)?.[1] ?? heading;
    const plain = line.replace(/^\\/, '');
    const [bsd, gnu] = [BSD_LINE.exec(plain), GNU_LINE.exec(plain)];
    const [tag, name, value] = gnu ? [gnu[1] ?? heading, gnu[3], gnu[2]] : [bsd?.[1], bsd?.[2], bsd?.[3]];
    const digest = value && digestOf(tag, value);
    return digest ? [{ name: name && (plain === line ? name : unescaped(name)).replace(/^\.\//, ''), digest }] : [];
  });
}

/** Returns a file's digest from a checksum list in GNU or BSD form. */
export function digestInList(text: string, list: Source, file: Source): string {
  const entries = entriesOf(text, list);
  if (entries.length === 0)
    throw new UserError(`${list.label} holds no SHA-256, SHA-512 or BLAKE2b checksum`, 'Check the URL in checksum.');
  // A list of one file is used whatever the name: beside a stable link, openSUSE's has the name of the build.
  const names = new Set(entries.map(({ name = '' }) => name));
  const sameName = entries.filter(({ name = '' }) => names.size === 1 || basename(name) === file.fileName);
  // A list that covers several folders may have the name more than once. The longest matching path wins.
  const matchLength = ({ name = '' }: Listed) => (decoded(file.location).endsWith(`/${name}`) ? name.length : 0);
  const longest = sameName.reduce((most, entry) => Math.max(most, matchLength(entry)), 0);
  const digests = [...new Set(sameName.filter((entry) => matchLength(entry) === longest).map(({ digest }) => digest))];
  const best = ALGORITHMS.find((name) => digests.some((digest) => algorithmOf(digest) === name));
  const [digest, other] = digests.filter((candidate) => algorithmOf(candidate) === best);
  const shown = decoded(basename(file.label));
  if (digest === undefined)
    throw new UserError(`${list.label} has no checksum for "${shown}"`, suggest(shown, [...names].slice(0, 1000)));
  if (other === undefined) return digest;
  throw new UserError(`${list.label} has several checksums for "${shown}"`, 'Give the right one as checksum.');
}

async function readList(list: Source, parent: AbortSignal): Promise<string> {
  const tooLarge = () => new UserError(`${list.label} is too large to be a checksum list`, 'Check checksum.');
  const { url } = list;
  if (!url) {
    const unreadable = (error: unknown) =>
      Promise.reject(new UserError(`cannot read the checksum list: ${messageOf(error)}`, 'Check checksum.'));
    if ((await stat(list.path).catch(unreadable)).size > LARGEST_LIST_BYTES) throw tooLarge();
    return readFile(list.path, 'utf8').catch(unreadable);
  }
  const read = async (response: Response) => {
    if (response.status !== 200) throw statusError(url, response);
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of response.body) {
      bytes += chunk.length;
      if (bytes > LARGEST_LIST_BYTES) throw tooLarge();
      chunks.push(chunk);
    }
    return Buffer.concat(chunks).toString();
  };
  const expired = () => new TimedOut(`reading ${list.label}`, LIST_DEADLINE_MS, 'Check the server and any proxy.');
  return withDeadline(LIST_DEADLINE_MS, parent, expired, (signal) =>
    retryDownload(url, { signal, progress() {} }, () => httpGet({ url, signal }, read)),
  );
}

const inFlight = new Map<string, Promise<string>>();

/** Fetches the list and returns the file's digest. Concurrent callers share one request. */
export async function listedDigest(listUrl: string, file: Source, signal: AbortSignal): Promise<string> {
  const list = parseSource(listUrl);
  const text = await cached(inFlight, listUrl, () => readList(list, signal).finally(() => inFlight.delete(listUrl)));
  return digestInList(text, list, file);
}
