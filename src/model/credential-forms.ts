/** Recognises the credentials that nothing declares, by their names and their forms. */
import { unescape as percentDecoded } from 'node:querystring';

export const SENSITIVE = '(sensitive)';

const CREDENTIAL_NAME = /(password|passphrase|secret|token)$/i;
const SUSPECT_NAME =
  /passw(or)?d|passphrase|secret|token|credential|(private|api|access)[_.-]?key|(^|[_.-])(pass|pwd?)$/i;
const POINTER_NAME = /[_.-](file|path|id|name|url|type)$/i;
const SIGNING_PARAMETER = /(^|[_.-])(sig|sign|signature|auth|(auth)?key)$/i;

/**
 * Matches the password of any URL: an error may quote a misplaced URL before its password is known as a secret. The user
 * may be a mail address. A port that ends a quoted URL is no password, nor is the tag before an image's digest.
 */
const URL_PASSWORD = /(:\/\/[^\s/:"[]*:)(?!\d{1,5}["'])[^\s/]+@(?!sha256:)/g;
/** A web URL with a user and no password carries a token in the user's place. */
const URL_TOKEN = /(\bhttps?:\/\/)[^\s/:@?"']+(?=:?@)/gi;
const URL_QUERY = /(\bhttps?:\/\/[^\s?#"<>]{0,2048}\?)[^\s#"<>]*[^\s#"'<>.,:;]/gi;
/** Finds parameters where `URL_QUERY` cannot: in other schemes, and after a space, as in `${{ self.ip }}`. */
const PARAMETER = /([?&]([\w.-]{1,64})=)(?!\$\{\{)[^\s&#"'<>]+/g;
const PRIVATE_KEY = /(-----BEGIN [A-Z\d ]{0,40}PRIVATE KEY[A-Z ]{0,20}-----\s*)([\s\S]*?)(?=-----END |$)/g;
/** A value that is one URL. A field that uses `self` keeps its YAML source, with the quotes or the block's header. */
const WHOLE_URL = /^[\s>|+-]*(["']?)(\w[\w+]*):\/\/(.*)\1$/;
const LOGIN = /^([^\s/:?"[]*)(?::(?!\d{1,5}[\s"'])([^/]*))?@(?!sha256:)/;

/** Whether a setting with this name surely holds a credential. */
export const isCredentialName = (name: string) => CREDENTIAL_NAME.test(name);

/** Whether it may hold one. That is reason enough to hide its value, but not to refuse anything. */
export const isSuspectName = (name: string) => SUSPECT_NAME.test(name) && !POINTER_NAME.test(name);

const isSecretParameter = (name: string) => isSuspectName(name) || SIGNING_PARAMETER.test(name);

/** Whether a value looks random, and not like a word, a version or the name of a file. */
const isOpaque = (value: string) => value.length >= 12 && /[A-Z\d]/.test(value) && !/\.[\w-]{1,8}$/.test(value);

/** Masks the credentials of every URL in a text, and the query of every web URL. */
export function maskUrls(text: string): string {
  if (!text.includes('://')) return text;
  return text
    .replace(URL_PASSWORD, `$1${SENSITIVE}@`)
    .replace(URL_TOKEN, `$1${SENSITIVE}`)
    .replace(URL_QUERY, `$1${SENSITIVE}`)
    .replace(PARAMETER, (pair, start, name) => (isSecretParameter(name) ? start + SENSITIVE : pair));
}

/** A key with no end line is masked to the end of the text, so pass one value and not a whole report. */
export function maskPrivateKeys(text: string): string {
  return text.replace(PRIVATE_KEY, (_, start, body) => start + SENSITIVE + body.slice(body.trimEnd().length));
}

/**
 * Returns the credentials of a text that is a URL, both as written and decoded. Of a query, it returns only the values
 * that can be one, so that `?download=1` seals no state and refuses no saved plan.
 */
export function credentialsInUrl(text: string): string[] {
  const [, , scheme = '', rest = ''] = WHOLE_URL.exec(text.trimEnd()) ?? [];
  const isWeb = /^https?$/i.test(scheme);
  const [, user = '', password] = LOGIN.exec(rest) ?? [];
  const parameters = (/\?([^#]*)/.exec(rest)?.[1] ?? '').split('&').map((pair) => {
    const [, name = '', value] = /^([^\s=]*)(?:=(\S*))?/.exec(pair) ?? [];
    return (isWeb && isOpaque(value ?? name)) || (value && isSecretParameter(name)) ? (value ?? name) : '';
  });
  return [password || (isWeb && isOpaque(user) ? user : ''), ...parameters]
    .filter((part) => part !== '' && !part.includes('${{'))
    .flatMap((part) => [part, percentDecoded(part)]);
}

/** Whether a text shows a private key, the password of a URL, or a token in a URL. */
export function showsCredential(text: string): boolean {
  return credentialsInUrl(text).length > 0 || text.search(URL_PASSWORD) >= 0 || maskPrivateKeys(text) !== text;
}
