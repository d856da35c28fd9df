/**
 * The secrets that this process has seen, and their removal from text. Fields are withheld by sensitivity; this
 * catches what comes back by another road, such as a host's error that quotes the request. It is process-wide, as
 * the terminal is.
 */
import { append, isRecord, mapValues } from '../util/json.ts';

export const SENSITIVE = '(sensitive)';

/** Masking anything shorter would garble text, and give the secret away by where the masks fall. */
const SHORTEST = 4;
const DISTINCTIVE = 8;
const CREDENTIAL_NAME = /(password|passphrase|secret|token)$/i;
/** A URL that was typed in the wrong place is quoted before anything has read its password. */
const URL_PASSWORD = /(:\/\/[^\s/:@]*:)[^\s/]+@/g;

const known = new Set<string>();
const spellingsByStart = new Map<number, string[]>();

/** A secret such as "admin" or "postgres" is often something else, so it counts only as a whole word in prose. */
const isDistinctive = (spelling: string) => spelling.length >= DISTINCTIVE && !/^[a-z]{8,9}$/.test(spelling);

const startOf = (text: string, at: number) =>
  ((text.charCodeAt(at) << 14) ^ (text.charCodeAt(at + 1) << 7) ^ text.charCodeAt(at + 2)) & 0xfffffff;

/** Inside a longer encoded text, a secret has one of three forms, without the characters that neighbours affect. */
function base64Forms(bytes: Buffer): string[] {
  const embedded = [0, 1, 2].map((offset) =>
    Buffer.concat([Buffer.alloc(offset), bytes])
      .toString('base64')
      .slice(Math.ceil((offset * 4) / 3), Math.floor(((offset + bytes.length) * 4) / 3)),
  );
  return [bytes.toString('base64'), ...embedded]
    .filter((form) => form.length >= DISTINCTIVE)
    .flatMap((form) => [form, form.replaceAll('+', '-').replaceAll('/', '_')]);
}

function spellingsOf(secret: string): Set<string> {
  const bytes = Buffer.from(secret);
  const xml = secret.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
  return new Set([
    secret,
    secret.trim(),
    JSON.stringify(secret).slice(1, -1),
    encodeURIComponent(bytes.toString()),
    new URLSearchParams({ '': secret }).toString().slice(1),
    xml,
    xml.replaceAll('"', '&quot;').replaceAll("'", '&apos;'),
    ...base64Forms(bytes),
    // A key may be quoted with other line ends or indentation.
    ...(secret.includes('\n') ? (secret.match(/^\S{20,}$/gm) ?? []) : []),
  ]);
}

function textsIn(value: unknown): string[] {
  if (typeof value === 'string') return [value];
  return Array.isArray(value) || isRecord(value) ? Object.values(value).flatMap(textsIn) : [];
}

/** From now on, every text in `value` is masked: plain, escaped or in base64. */
export function conceal(value: unknown): void {
  for (const secret of textsIn(value)) {
    if (known.has(secret) || secret.trim().length < SHORTEST) continue;
    known.add(secret);
    for (const spelling of spellingsOf(secret)) append(spellingsByStart, startOf(spelling, 0), spelling);
  }
}

/** For what an expression made of a secret. Where the secret still stands in it, masking that is enough. */
export function concealDerived(value: unknown): void {
  if (typeof value === 'string' && !known.has(value) && !mentionsSecret(value)) conceal(value);
}

/** Conceals the entries that are named like credentials, and the passwords in URLs. */
export function concealCredentials(settings: Readonly<Record<string, unknown>>): void {
  for (const [name, value] of Object.entries(settings)) {
    if (isRecord(value)) concealCredentials(value);
    else if (CREDENTIAL_NAME.test(name)) conceal(value);
    else if (typeof value === 'string') conceal(/^[\w+]+:\/\/[^/:@]*:(.+)@/.exec(value)?.[1]);
  }
}

function* find(text: string, prose: boolean): Generator<[start: number, end: number]> {
  const isWordy = (at: number) => /[\p{L}\d_]/u.test(text.charAt(at));
  for (let at = 0; known.size > 0 && at <= text.length - SHORTEST; at++) {
    const candidates = spellingsByStart.get(startOf(text, at));
    if (!candidates) continue;
    for (const spelling of candidates) {
      const end = at + spelling.length;
      if (!text.startsWith(spelling, at)) continue;
      if (isDistinctive(spelling) || (prose && !isWordy(at - 1) && !isWordy(end))) yield [at, end];
    }
  }
}

function mask(given: string, prose: boolean): string {
  const text = prose ? given.replace(URL_PASSWORD, `$1${SENSITIVE}@`) : given;
  let [result, copied] = ['', 0];
  for (const [start, end] of find(text, prose)) {
    if (start >= copied) result += text.slice(copied, start) + SENSITIVE;
    copied = Math.max(copied, end);
  }
  return result + text.slice(copied);
}

/** For messages. */
export function redact(text: string): string {
  return mask(text, true);
}

/** For text that programs read. */
export function redactData(text: string): string {
  return mask(text, false);
}

const PROSE_KEYS = new Set(['message', 'remedy', 'detail', 'reason']);
/** These are vmctl's own words, or addresses, which cannot be sensitive. */
const FIXED_KEYS = new Set(['address', 'kind', 'action', 'impact', 'status', 'type', 'result']);

/** Leaves the keys and the shape alone. */
export function redactJson(value: unknown, key = ''): unknown {
  if (typeof value === 'string')
    return FIXED_KEYS.has(key) && !known.has(value) ? value : mask(value, PROSE_KEYS.has(key));
  if (Array.isArray(value)) return value.map((item) => redactJson(item));
  return isRecord(value) ? mapValues(value, redactJson) : value;
}

export function mentionsSecret(value: unknown): boolean {
  return known.size > 0 && textsIn(value).some((text) => !find(text, false).next().done);
}

/** The secrets in `value`, as they are spelt there. */
export function secretsIn(value: unknown): string[] {
  return [...new Set(textsIn(value).flatMap((text) => [...find(text, true)].map((span) => text.slice(...span))))];
}
