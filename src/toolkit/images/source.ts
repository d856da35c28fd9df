import { basename } from 'node:path';
import { fileURLToPath } from 'node:url';
import { concealDerived, SENSITIVE, secretsIn } from '../../model/redaction.ts';
import { UserError } from '../../util/errors.ts';

export interface Transfer {
  readonly signal: AbortSignal;
  progress(text: string): void;
}

export type Source = {
  /** The path, or the URL without its login and query. */
  readonly location: string;
  /** The location with its secrets masked, for messages and the cache. */
  readonly label: string;
  readonly fileName: string;
} & ({ readonly url: URL } | { readonly url?: undefined; readonly path: string });

/** All that it takes to obtain one image. */
export interface ImageRequest extends Transfer {
  readonly source: Source;
  /** The result of `identify`. */
  readonly identity: string;
  /** The most that it may download, and the most that it may unpack to. */
  readonly limitBytes: number;
}

export function labelOf(url: URL): string {
  return url.origin + url.pathname;
}

/** Decodes percent escapes. Malformed text is returned as it is. */
export function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function pathOf(fileUrl: string): string {
  try {
    return fileURLToPath(fileUrl);
  } catch {
    throw new UserError(`${fileUrl} names no file`, 'Write a % in it as %25, or give a plain path.');
  }
}

const withoutLoginAndQuery = (url: string) => url.replace(/[?#].*/s, '').replace(/\/\/[^/]*@/, '//');

function withoutSecrets(text: string): string {
  const longestFirst = secretsIn(text).sort((a, b) => b.length - a.length);
  return longestFirst.reduce((masked, secret) => masked.replaceAll(secret, SENSITIVE), text);
}

/** Masks the URL as it was written, because a secret may be all of it, or be spelt differently once it is parsed. */
function maskedLabel(text: string, location: string): string {
  const masked = withoutLoginAndQuery(withoutSecrets(text));
  if (masked === withoutLoginAndQuery(text)) return location;
  concealDerived(location);
  return masked;
}

export function parseSource(text: string): Source {
  if (/^https?:\/\//i.test(text)) {
    const url = new URL(text);
    const location = labelOf(url);
    return { url, location, label: maskedLabel(text, location), fileName: decoded(basename(url.pathname)) };
  }
  const path = /^file:\/\//i.test(text) ? pathOf(text) : text;
  const masked = withoutSecrets(text);
  return { path, location: path, label: masked === text ? path : masked, fileName: basename(path) };
}
