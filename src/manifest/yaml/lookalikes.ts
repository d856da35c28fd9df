/**
 * Finds text that looks like YAML's syntax and is not, such as a no-break space from a web page or a comment in JSON.
 * YAML reads most of it as part of a value, so it would otherwise change the value without a word.
 */
import type { Diagnostic } from '../../model/diagnostic.ts';
import type { Place, SourceFile } from '../../model/source-location.ts';

/** Spaces that YAML reads as text. */
export const ODD_SPACE = /[\u00a0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]/;
const SPACE = ODD_SPACE.source;

export type Mistake = readonly [message: string, place: Place, remedy: string];

export function oddSpaceAt(file: SourceFile, offset: number): Mistake {
  const code = file.text.charCodeAt(offset);
  const name =
    code === 0xa0 ? 'a no-break space' : `a special space, U+${code.toString(16).toUpperCase().padStart(4, '0')}`;
  return [`this is ${name}`, { file, offset, length: 1 }, 'Use a plain space.'];
}

const JSON_NAME = /\.json[c5]?$/i;
const JSON_START = /^\s*(?:\/[/*]|\{\s*(?:"|\/[/*]))/;
/** Matches strings and YAML's comments, to skip them. A slash within a bare URL or path starts no comment. */
const JSON_TOKEN = new RegExp(
  String.raw`"[^"]*"|'[^'\n]*'|(?<!\S)#.*|((?<![a-z:/])//|(?<![a-z*./])/\*)|([“”])|(${SPACE})`,
  'gi',
);

/** Returns the first mistake outside the strings of a file that is meant as JSON. */
export function mistakeInJson(file: SourceFile): Mistake | undefined {
  const isNamedJson = JSON_NAME.test(file.name);
  if (!isNamedJson && !JSON_START.test(file.text)) return undefined;
  const withoutEscapes = file.text.replace(/\\[\\"]/g, '__');
  for (const { 1: comment, 2: quote, 3: space, index: offset } of withoutEscapes.matchAll(JSON_TOKEN)) {
    if (comment)
      return ['JSON has no comments', { file, offset, length: 2 }, 'Remove it, or write YAML, where # starts one.'];
    if (quote && isNamedJson) return ['this is a curly quote', { file, offset, length: 1 }, 'Use straight quotes.'];
    if (space && isNamedJson) return oddSpaceAt(file, offset);
  }
  return undefined;
}

const AT_AN_END = new RegExp(`^${SPACE}|${SPACE}(?=$|#)`);
const AFTER_INDICATOR = new RegExp(`(?<=^(?:-|[\\w.-]{1,200}:))${SPACE}`);
const NOT_A_MARKER = /^[–—•]\s|(?<=^[\w-]{1,200})：/;

/** Checks a key or a value that has no quotes. It is an error if YAML has misread the structure, else a warning. */
export function lookalikeIn(place: Place, role: 'key' | 'value'): Diagnostic | undefined {
  const { file, offset, length } = place;
  const text = file.text.slice(offset, offset + length);
  if (!/\P{ASCII}/u.test(text)) return undefined;
  const found = (severity: Diagnostic['severity'], [message, at, remedy]: Mistake) => ({
    severity,
    message,
    place: at,
    remedy: `${remedy} If it is meant, put the text in quotes.`,
  });
  // Only here could a list or a map have been meant: on a line of its own, or as an item of a list.
  const couldBeBlock = /(?:^|[\n[{,]|\n[ -]*- ) *$/.test(file.text.slice(Math.max(0, offset - 200), offset));
  const misread = couldBeBlock ? text.search(AFTER_INDICATOR) : -1;
  if (misread >= 0) return found('error', oddSpaceAt(file, offset + misread));
  const edge = text.search(AT_AN_END);
  if (edge >= 0) return found(role === 'key' ? 'error' : 'warning', oddSpaceAt(file, offset + edge));
  if (/^[“„‘].*[”“’]$/s.test(text))
    return found('warning', ['these curly quotes are part of the text', place, 'Use straight quotes.']);
  const marker = couldBeBlock ? text.search(NOT_A_MARKER) : -1;
  if (marker < 0) return undefined;
  const meant = marker === 0 ? '"- "' : '": "';
  const at = { file, offset: offset + marker, length: 1 };
  return found('warning', [`this only looks like ${meant}, and is part of the text`, at, `Type ${meant}.`]);
}
