import { createHmac, randomBytes } from 'node:crypto';
import { equal, isRecord, type Json } from '../../util/json.ts';

/**
 * The stored form of `replace_on` values that contain a secret. They are only compared, so a digest is enough. Its key
 * is encrypted with the rest of the record's secrets.
 */
type Digested = { readonly key: string; readonly hmac: string };

/** Plain triggers are always a list. */
function isDigested(stored: Json | undefined): stored is Digested {
  return isRecord(stored);
}

function hmacOf(triggers: unknown, key: string): string {
  const inOrder = (_: string, value: unknown) =>
    isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  return createHmac('sha256', key).update(JSON.stringify(triggers, inOrder)).digest('hex');
}

/** Keeps the key of the `earlier` digest, so that a record that has not changed is not rewritten. */
export function digestTriggers(triggers: unknown, earlier: Json | undefined): Json {
  const key = isDigested(earlier) ? earlier.key : randomBytes(32).toString('base64');
  return { key, hmac: hmacOf(triggers, key) };
}

export function sameTriggers(triggers: unknown, stored: Json | undefined): boolean {
  return isDigested(stored) ? hmacOf(triggers, stored.key) === stored.hmac : equal(triggers, stored);
}
