/**
 * Remembers the secrets that this process has seen, and masks them in text. Sensitive fields are hidden before they are
 * printed; this catches a secret that appears some other way, such as in a host's error that quotes the request. The
 * set is process-wide because all output goes to the same terminal.
 */
import { cached, isRecord, mapValues } from '../util/json.ts';
import { credentialsInUrl, isCredentialName, maskPrivateKeys, maskUrls, SENSITIVE } from './credential-forms.ts';

export { SENSITIVE };

/** Masking a shorter secret would garble text, and the positions of the masks would give the secret away. */
const MIN_SECRET_LENGTH = 4;
const MIN_DISTINCTIVE_LENGTH = 8;

/**
 * How closely text must match a secret:
 * - `data` skips a secret that is an ordinary word, and a credential that is only a part of a longer name;
 * - `prose` finds both, the first as a whole word;
 * - `output` also finds each line of a secret by itself.
 */
type Reading = 'data' | 'prose' | 'output';
type Role = 'secret' | 'credential' | 'line';

const known = new Set<string>();
/** Lengths, since the many lines of one secret may all start alike, and trying each would take minutes. */
const lengthsByStart = new Map<number, Set<number>>();
/** Why each spelling is masked. A `line` is one line of a longer secret. */
const roles = new Map<string, Role>();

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
  const xml = secret.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
  return new Set([
    secret,
    secret.trim(),
    JSON.stringify(secret).slice(1, -1),
    encodeURIComponent(Buffer.from(secret).toString()),
    new URLSearchParams({ '': secret }).toString().slice(1),
    xml,
    xml.replaceAll('"', '&quot;').replaceAll("'", '&apos;'),
    // Mask each long line too, because a key may be quoted with other line endings or indentation.
    ...(secret.includes('\n') ? (secret.match(/^\S{20,}$/gm) ?? []) : []),
  ]);
}

export function textsIn(value: unknown): string[] {
  if (typeof value === 'string') return [value];
  return Array.isArray(value) || isRecord(value) ? Object.values(value).flatMap(textsIn) : [];
}

function register(spelling: string, role: Role): void {
  const former = roles.get(spelling);
  if (!former) cached(lengthsByStart, startOf(spelling, 0), () => new Set()).add(spelling.length);
  if (!former || former === 'line' || role === 'secret') roles.set(spelling, role);
}

function registerAll(value: unknown, role: 'credential' | 'secret'): void {
  for (const secret of textsIn(value)) {
    if (roles.get(secret) === 'secret' || roles.get(secret) === role) continue;
    if (secret.trim().length < MIN_SECRET_LENGTH) continue;
    known.add(secret);
    for (const spelling of spellingsOf(secret)) register(spelling, role);
    // Base64 runs into its neighbours, and is no name by chance.
    for (const spelling of base64Forms(Buffer.from(secret))) register(spelling, 'secret');
    // The BEGIN and END lines of a key must stay, since other private keys are recognised by them.
    for (const line of secret.split(/[\r\n]+/).map((text) => text.trim()))
      if (line.length >= MIN_SECRET_LENGTH && !/^-----(BEGIN|END) [A-Z\d ]+-----$/.test(line)) register(line, 'line');
  }
}

/** Registers every string in `value` as a secret, to be masked in plain, escaped and base64 form. */
export function conceal(value: unknown): void {
  registerAll(value, 'secret');
}

/**
 * Like `conceal`, for what vmctl logs in with. No expression is known to use it, so data in which it is only a part of
 * a longer name, as "lab-cloud" is of "lab-cloud-01", does not count as holding it.
 */
export function concealCredential(value: unknown): void {
  registerAll(value, 'credential');
}

/**
 * Registers the value of a field that is hidden anyway. A password such as "ubuntu" is not masked elsewhere, since that
 * would garble the plan's names and so give it away.
 */
export function concealField(value: string): void {
  if (/^[a-z]{1,9}$/.test(value)) known.add(value);
  else concealCredential(value);
}

/** Registers a value that was computed from a secret, unless it contains a known secret: masking that is enough. */
export function concealDerived(value: unknown): void {
  if (typeof value === 'string' && !known.has(value) && !mentionsSecret(value)) conceal(value);
}

/** Conceals the entries that are named like credentials, and the credentials in URLs. */
export function concealCredentials(settings: Readonly<Record<string, unknown>>): void {
  for (const [name, value] of Object.entries(settings)) {
    if (isRecord(value)) concealCredentials(value);
    else if (isCredentialName(name)) concealCredential(value);
    else if (typeof value === 'string') concealCredential(credentialsInUrl(value));
  }
}

const isWholeWord = (text: string, start: number, end: number) =>
  !/[\p{L}\d_]/u.test(text.charAt(start - 1) + text.charAt(end));

const isWholeName = (text: string, start: number, end: number) =>
  isWholeWord(text, start, end) &&
  !/\w[.-]$/.test(text.slice(Math.max(0, start - 2), start)) &&
  !/^[.-]\w/.test(text.slice(end, end + 2));

function isMatch(text: string, at: number, spelling: string, reading: Reading): boolean {
  const [end, role] = [at + spelling.length, roles.get(spelling)];
  if (!role || (role === 'line' && reading !== 'output')) return false;
  if (!isDistinctive(spelling)) return reading !== 'data' && isWholeWord(text, at, end);
  return reading !== 'data' || role === 'secret' || isWholeName(text, at, end);
}

function* find(text: string, reading: Reading): Generator<[start: number, end: number]> {
  for (let at = 0; roles.size > 0 && at <= text.length - MIN_SECRET_LENGTH; at++) {
    const lengths = lengthsByStart.get(startOf(text, at));
    if (!lengths) continue;
    for (const length of lengths)
      if (at + length <= text.length && isMatch(text, at, text.slice(at, at + length), reading))
        yield [at, at + length];
  }
}

function mask(text: string, reading: Reading): string {
  let [result, copied] = ['', 0];
  for (const [start, end] of find(text, reading)) {
    if (start >= copied) result += text.slice(copied, start) + SENSITIVE;
    copied = Math.max(copied, end);
  }
  return result + text.slice(copied);
}

/** Masks secrets in a message, including those that are ordinary words, and the credentials and queries of URLs. */
export function redact(text: string): string {
  return maskUrls(mask(text, 'prose'));
}

/** Masks what a command or a guest printed. Whole lines can be passed as they come, since each is masked by itself. */
export function redactOutput(text: string): string {
  return maskUrls(maskPrivateKeys(mask(text, 'output')));
}

/** Masks secrets in text that programs read. Secrets that are ordinary words stay, so that the data is not garbled. */
export function redactData(text: string): string {
  return mask(text, 'data');
}

const PROSE_KEYS = new Set(['message', 'remedy', 'detail', 'reason']);
/** These keys hold vmctl's own keywords or addresses, which cannot be sensitive. */
const FIXED_KEYS = new Set(['address', 'kind', 'action', 'impact', 'status', 'type', 'result']);

/** Masks secrets in the strings of a JSON value. Its keys and structure are unchanged. */
export function redactJson(value: unknown, key = ''): unknown {
  if (typeof value === 'string') {
    if (FIXED_KEYS.has(key) && !known.has(value)) return value;
    return PROSE_KEYS.has(key) ? redact(value) : redactData(value);
  }
  if (Array.isArray(value)) return value.map((item) => redactJson(item));
  return isRecord(value) ? mapValues(value, redactJson) : value;
}

export function mentionsSecret(value: unknown): boolean {
  return roles.size > 0 && textsIn(value).some((text) => !find(text, 'data').next().done);
}

/** Returns the secrets in `value`, as they are spelt there. */
export function secretsIn(value: unknown): string[] {
  const found = textsIn(value).flatMap((text) =>
    [...find(text, 'prose')]
      .filter((span) => roles.get(text.slice(...span)) === 'secret' || isWholeName(text, ...span))
      .map((span) => text.slice(...span)),
  );
  return [...new Set(found)];
}
