import { UserError } from '../util/errors.ts';

/** URLs resolve `.` and `..` however they are escaped, and an empty segment names the collection itself. */
export function fitsPath(text: string): boolean {
  return !/^\.{0,2}$|\p{Cs}/u.test(text);
}

/** Each text becomes exactly one segment. */
export function joinPath(segments: readonly string[]): string {
  const misfit = segments.find((text) => !fitsPath(text));
  if (misfit === undefined) return segments.map(encodeURIComponent).join('/');
  throw new UserError(`${JSON.stringify(misfit)} cannot name anything in a URL`, 'Use another name.');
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
