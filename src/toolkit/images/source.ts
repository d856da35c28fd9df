import { basename } from 'node:path';
import { fileURLToPath } from 'node:url';
import { UserError } from '../../util/errors.ts';

export interface Transfer {
  readonly signal: AbortSignal;
  progress(text: string): void;
}

export type Source = {
  /** For messages and the cache. It holds no password and no query. */
  readonly label: string;
  readonly fileName: string;
} & ({ readonly url: URL } | { readonly url?: undefined; readonly path: string });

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

export function parseSource(text: string): Source {
  if (/^https?:\/\//i.test(text)) {
    const url = new URL(text);
    return { url, label: labelOf(url), fileName: decoded(basename(url.pathname)) };
  }
  const path = /^file:\/\//i.test(text) ? pathOf(text) : text;
  return { path, label: path, fileName: basename(path) };
}
