/** Recognises the credentials that nothing declares, by their names and their forms. */
import { unescape as percentDecoded } from 'node:querystring';

export const SENSITIVE = '(sensitive)';

const CREDENTIAL_NAME = /(password|passphrase|secret|token)$/i;
const SUSPECT_NAME =
  /passw(or)?d|passphrase|secret|token|credential|(private|api|access)[_.-]?key|(^|[_.-])(pass|pwd?)$/i;
const POINTER_NAME = /[_.-](file|path|id|name|url|type)$/i;
const SIGNING_PARAMETER = /sig|key|auth/i;

/** Matches the password of any URL: an error may quote a misplaced URL before its password is known as a secret. */
const URL_PASSWORD = /(:\/\/[^\s/:@]*:)[^\s/]+@/g;
/** A web URL with a user and no password carries a token in the user's place. */
const URL_TOKEN = /(\bhttps?:\/\/)[^\s/:@?"']+(?=:?@)/gi;
const URL_QUERY = /(\bhttps?:\/\/[^\s?#"<>]{0,2048}\?)[^\s#"<>]*[^\s#"'<>.,:;]/gi;
const PRIVATE_KEY = /(-----BEGIN [A-Z\d ]*PRIVATE KEY[A-Z ]*-----\s*)[\s\S]*?(?=\s*-----END |$)/g;

/** Whether a setting with this name surely holds a credential. */
export const isCredentialName = (name: string) => CREDENTIAL_NAME.test(name);

/** Whether it may hold one. That is reason enough to hide its value, but not to refuse anything. */
export const isSuspectName = (name: string) => SUSPECT_NAME.test(name) && !POINTER_NAME.test(name);

/** Masks the credentials of every URL in a text, and the query of every web URL. */
export function maskUrls(text: string): string {
  if (!text.includes('://')) return text;
  return text
    .replace(URL_PASSWORD, `$1${SENSITIVE}@`)
    .replace(URL_TOKEN, `$1${SENSITIVE}`)
    .replace(URL_QUERY, `$1${SENSITIVE}`);
}

/** A key with no end line is masked to the end of the text, so pass one value and not a whole report. */
export function maskPrivateKeys(text: string): string {
  return text.replace(PRIVATE_KEY, `$1${SENSITIVE}`);
}

/**
 * Returns the credentials of a text that is a URL, both as written and decoded. Of a query, it returns only the values
 * that can be one, so that `?download=1` seals no state and refuses no saved plan.
 */
export function credentialsInUrl(text: string): string[] {
  const [, scheme = '', user, password, query = ''] =
    /^([\w+]+):\/\/(?:([^\s/:@?]*)(?::([^\s/]*))?@)?[^\s?#]*(?:\?([^\s#]*))?\S*$/.exec(text) ?? [];
  const isWeb = /^https?$/i.test(scheme);
  const parameters = (isWeb ? query.split('&') : []).flatMap((pair) => {
    const [name = '', value = name] = pair.split(/=(.*)/);
    const isOpaque = value.length >= 12 && /[A-Z\d]/.test(value);
    return isOpaque || (value !== name && (isSuspectName(name) || SIGNING_PARAMETER.test(name))) ? value : [];
  });
  return [password || (isWeb && user), ...parameters].flatMap((part) => (part ? [part, percentDecoded(part)] : []));
}
