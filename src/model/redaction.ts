/**
 * Remembers the secrets that this process has seen, and masks them in text. Sensitive fields are hidden before they are
 * printed; this catches a secret that appears some other way, such as in a host's error that quotes the request. The
 * set is process-wide because all output goes to the same terminal.
 */
import { append, isRecord, mapValues } from '../util/json.ts';

export const SENSITIVE = '(sensitive)';

/** Masking a shorter secret would garble text, and the positions of the masks would give the secret away. */
const MIN_SECRET_LENGTH = 4;
const MIN_DISTINCTIVE_LENGTH = 8;
const CREDENTIAL_NAME = /(password|passphrase|secret|token)$/i;
/** Matches the password of any URL: an error may quote a misplaced URL before its password is known as a secret. */
const URL_PASSWORD = /(:\/\/[^\s/:@]*:)[^\s/]+@/g;

const known = new Set<string>();
const spellingsByStart = new Map<number, string[]>();

/** A secret such as "admin" or "postgres" is also an ordinary word, so it is masked only as a whole word in prose. */
const isDistinctive = (spelling: string) => spelling.length >= MIN_DISTINCTIVE_LENGTH && !/^[a-z]{8,9}$/.test(spelling);

/** Hashes three characters, to look up the spellings that could start at a position. */
const startOf = (text: string, at: number) =>
  ((text.charCodeAt(at) << 14) ^ (text.charCodeAt(at + 1) << 7) ^ text.charCodeAt(at + 2)) & 0xfffffff;

/**
 * Returns the base64 spellings of a secret. Inside longer data it has one of three, depending on its alignment. Those
 * omit the characters at each end, which also depend on the neighbouring bytes.
 */
function base64Forms(bytes: Buffer): string[] {
  const embedded = [0, 1, 2].map((offset) =>
    Buffer.concat([Buffer.alloc(offset), bytes])
      .toString('base64')
      .slice(Math.ceil((offset * 4) / 3), Math.floor(((offset + bytes.length) * 4) / 3)),
  );
  return [bytes.toString('base64'), ...embedded]
    .filter((form) => form.length >= MIN_DISTINCTIVE_LENGTH)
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
    // Mask each long line too, because a key may be quoted with other line endings or indentation.
    ...(secret.includes('\n') ? (secret.match(/^\S{20,}$/gm) ?? []) : []),
  ]);
}

function textsIn(value: unknown): string[] {
  if (typeof value === 'string') return [value];
  return Array.isArray(value) || isRecord(value) ? Object.values(value).flatMap(textsIn) : [];
}

/** Registers every string in `value` as a secret, to be masked in plain, escaped and base64 form. */
export function conceal(value: unknown): void {
  for (const secret of textsIn(value)) {
    if (known.has(secret) || secret.trim().length < MIN_SECRET_LENGTH) continue;
    known.add(secret);
    for (const spelling of spellingsOf(secret)) append(spellingsByStart, startOf(spelling, 0), spelling);
  }
}

/** Registers a value that was computed from a secret, unless it contains a known secret: masking that is enough. */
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
  const isWordCharacter = (at: number) => /[\p{L}\d_]/u.test(text.charAt(at));
  for (let at = 0; known.size > 0 && at <= text.length - MIN_SECRET_LENGTH; at++) {
    const candidates = spellingsByStart.get(startOf(text, at));
    if (!candidates) continue;
    for (const spelling of candidates) {
      const end = at + spelling.length;
      if (!text.startsWith(spelling, at)) continue;
      if (isDistinctive(spelling) || (prose && !isWordCharacter(at - 1) && !isWordCharacter(end))) yield [at, end];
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

/** Masks secrets in a message, including those that are ordinary words, and the passwords in URLs. */
export function redact(text: string): string {
  return mask(text, true);
}

/** Masks secrets in text that programs read. Secrets that are ordinary words stay, so that the data is not garbled. */
export function redactData(text: string): string {
  return mask(text, false);
}

const PROSE_KEYS = new Set(['message', 'remedy', 'detail', 'reason']);
/** These keys hold vmctl's own keywords or addresses, which cannot be sensitive. */
const FIXED_KEYS = new Set(['address', 'kind', 'action', 'impact', 'status', 'type', 'result']);

/** Masks secrets in the strings of a JSON value. Its keys and structure are unchanged. */
export function redactJson(value: unknown, key = ''): unknown {
  if (typeof value === 'string')
    return FIXED_KEYS.has(key) && !known.has(value) ? value : mask(value, PROSE_KEYS.has(key));
  if (Array.isArray(value)) return value.map((item) => redactJson(item));
  return isRecord(value) ? mapValues(value, redactJson) : value;
}

export function mentionsSecret(value: unknown): boolean {
  return known.size > 0 && textsIn(value).some((text) => !find(text, false).next().done);
}

/** Returns the secrets in `value`, as they are spelt there. */
export function secretsIn(value: unknown): string[] {
  return [...new Set(textsIn(value).flatMap((text) => [...find(text, true)].map((span) => text.slice(...span))))];
}
