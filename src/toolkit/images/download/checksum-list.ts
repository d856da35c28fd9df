import { readFile, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { messageOf, UserError } from '../../../util/errors.ts';
import { cached } from '../../../util/json.ts';
import { suggest } from '../../../util/suggest.ts';
import { MiB } from '../../../util/units.ts';
import { decoded, parseSource, type Source } from '../source.ts';
import { httpGet, type Response, retryDownload, statusError } from './web.ts';

const LARGEST_LIST_BYTES = 16 * MiB;
const HEX = '([\\da-f]{128}|[\\da-f]{64})';
const BSD_LINE = new RegExp(`^SHA(?:2-)?(?:256|512) ?\\((.+)\\) ?= ?${HEX}$`, 'i');
const GNU_LINE = new RegExp(`^(?:sha(?:256|512):)?${HEX}(?:[ \\t]+\\*?(.+))?$`, 'i');

interface Listed {
  /** Undefined in a file that holds a digest and nothing else. */
  readonly name: string | undefined;
  readonly digest: string;
}

/** In a clear-signed list, only the signed part is read. The signature itself is not checked. */
function entriesOf(text: string): Listed[] {
  const start = Math.max(0, text.indexOf('-----BEGIN PGP SIGNED MESSAGE-----'));
  const [signed = ''] = text.slice(start).split('\n-----BEGIN PGP SIGNATURE-----');
  return signed.split('\n').flatMap((written) => {
    const line = written.trim().replace(/^- /, '');
    const [bsd, gnu] = [BSD_LINE.exec(line), GNU_LINE.exec(line)];
    const [name, hex] = bsd ? [bsd[1], bsd[2]] : [gnu?.[2], gnu?.[1]];
    return hex ? [{ name: name?.replace(/^\.\//, ''), digest: `sha${hex.length * 4}:${hex.toLowerCase()}` }] : [];
  });
}

/** Returns a file's digest from a checksum list in GNU or BSD form. */
export function digestInList(text: string, list: Source, file: Source): string {
  const entries = entriesOf(text);
  if (entries.length === 0)
    throw new UserError(`${list.label} holds no SHA-256 or SHA-512 checksum`, 'Check the URL in checksum.');
  const sameName = entries.filter(({ name }) => (name ? basename(name) === file.fileName : entries.length === 1));
  // A list that covers several folders may have the name more than once. The longest matching path wins.
  const matchLength = ({ name = '' }: Listed) => (decoded(file.label).endsWith(`/${name}`) ? name.length : 0);
  const longest = sameName.reduce((most, entry) => Math.max(most, matchLength(entry)), 0);
  const digests = [...new Set(sameName.filter((entry) => matchLength(entry) === longest).map(({ digest }) => digest))];
  const [digest, other] = digests.sort();
  if (digest === undefined) {
    const names = entries.slice(0, 1000).map(({ name = '' }) => name);
    throw new UserError(`${list.label} has no checksum for "${file.fileName}"`, suggest(file.fileName, names));
  }
  if (other?.length !== digest.length) return digest;
  throw new UserError(`${list.label} has several checksums for "${file.fileName}"`, 'Give the right one as checksum.');
}

async function readList(list: Source, signal: AbortSignal): Promise<string> {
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
  return retryDownload(url, { signal, progress() {} }, () => httpGet({ url, signal }, read));
}

const inFlight = new Map<string, Promise<string>>();

/** Fetches the list and returns the file's digest. Concurrent callers share one request. */
export async function listedDigest(listUrl: string, file: Source, signal: AbortSignal): Promise<string> {
  const list = parseSource(listUrl);
  const text = await cached(inFlight, listUrl, () => readList(list, signal).finally(() => inFlight.delete(listUrl)));
  return digestInList(text, list, file);
}
