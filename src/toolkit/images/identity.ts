/** An image's identity: what the state keeps of `source` and `checksum`. Finding it downloads no image. */
import { stat } from 'node:fs/promises';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import { type Algorithm, algorithmOf, digestOfFile, hashOfText } from './digest.ts';
import { listedDigest } from './download/checksum-list.ts';
import { digestIn } from './fields.ts';
import { parseSource, type Source } from './source.ts';

const LISTED = ' listed:';

function shortHash(...sources: Source[]): string {
  return hashOfText(JSON.stringify(sources.map(({ location, url }) => location + (url?.search ?? '')))).slice(0, 16);
}

export function mismatch(source: Source, actual: string, expected: string, identity = ''): UserError {
  const remedy = identity.includes(LISTED)
    ? 'That is what the checksum list said when it was first read. If both have been republished since, use --replace.'
    : 'The file is damaged or has been republished, or checksum is wrong. It covers the file as published, still compressed.';
  return new UserError(`${source.label} has ${actual}, not ${expected}`, remedy);
}

export async function digestOfLocal(path: string, algorithm: Algorithm, signal: AbortSignal): Promise<string> {
  const remedy = 'Check source. A relative path starts at its manifest.';
  try {
    if (!(await stat(path)).isFile()) throw new UserError(`${path} is not a file`, remedy);
    return await digestOfFile(path, algorithm, signal);
  } catch (error) {
    if (error instanceof UserError || !codeOf(error)) throw error;
    const why = codeOf(error) === 'ENOENT' ? `there is no file ${path}` : messageOf(error);
    throw new UserError(`cannot read the image: ${why}`, remedy);
  }
}

/**
 * Returns one of:
 * - a digest such as `sha256:HEX`, of the file as published;
 * - that digest and ` listed:HASH`, if it came from a list. It stays pinned until the source's or list's URL changes;
 * - `NAME url:HASH`, for a download that has no checksum.
 */
export async function identify(
  sourceText: string,
  checksum: string | undefined,
  pinned: string | undefined,
  signal: AbortSignal,
): Promise<string> {
  const source = parseSource(sourceText);
  const given = digestIn(checksum);
  if (source.url) {
    if (checksum === undefined) return `${encodeURIComponent(source.fileName)} url:${shortHash(source)}`;
    if (given) return given;
    const list = parseSource(checksum);
    // Do not pin a digest from a local list: its path differs between runners, and it changes only when edited.
    if (!list.url) return listedDigest(checksum, source, signal);
    const origin = LISTED + shortHash(source, list);
    return pinned?.endsWith(origin) ? pinned : (await listedDigest(checksum, source, signal)) + origin;
  }

  // If the digest is unchanged there is nothing to upload, so the file may be absent.
  if (given && given === digestIn(pinned) && !(await stat(source.path).catch(() => undefined))) return given;
  const sha256 = await digestOfLocal(source.path, 'sha256', signal);
  if (checksum === undefined || (!given && sha256 === digestIn(pinned))) return sha256;
  const expected = given ?? (await listedDigest(checksum, source, signal));
  const actual = await digestOfLocal(source.path, algorithmOf(expected), signal);
  if (actual !== expected) throw mismatch(source, actual, expected);
  return expected === digestIn(pinned) ? expected : sha256;
}
