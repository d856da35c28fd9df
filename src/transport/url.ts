import { UserError } from '../util/errors.ts';

/**
 * Whether the text can be a path segment. `.` and `..` are resolved even if escaped, an empty segment would name the
 * collection itself, and a lone surrogate cannot be encoded.
 */
export function fitsPath(text: string): boolean {
  return !/^\.{0,2}$|\p{Cs}/u.test(text);
}

/** Escapes each text, so that it becomes exactly one path segment. */
export function joinPath(segments: readonly string[]): string {
  const invalid = segments.find((text) => !fitsPath(text));
  if (invalid === undefined) return segments.map(encodeURIComponent).join('/');
  throw new UserError(`${JSON.stringify(invalid)} cannot name anything in a URL`, 'Use another name.');
}

/** Parameters that are undefined are left out, and a list repeats its parameter. */
export function withQuery(
  address: string,
  query: Readonly<Record<string, string | readonly string[] | undefined>>,
): URL {
  const url = new URL(address);
  for (const [name, value = []] of Object.entries(query))
    for (const item of [value].flat()) url.searchParams.append(name, item);
  return url;
}

/** An IPv6 address comes without its brackets. */
export function hostOf({ hostname }: URL): string {
  return hostname.replace(/^\[|]$/g, '');
}

export function portOf({ port, protocol }: URL): number {
  return Number(port || (protocol === 'https:' ? 443 : 80));
}
