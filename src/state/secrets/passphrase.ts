import { randomBytes, scryptSync } from 'node:crypto';
import { Cipher } from './cipher.ts';

/** Costs 32 MiB and about 0.1 s. Released files depend on these parameters: new ones need a new scheme name. */
const SCRYPT = { N: 2 ** 15, r: 8, p: 1, maxmem: 2 ** 26 };
const SCHEME = 'scrypt1';

/** An empty passphrase counts as unset, because CI systems pass an empty value for a secret that a job may not read. */
export function passphraseOf(environment: NodeJS.ProcessEnv = process.env): string | undefined {
  return environment.VMCTL_PASSPHRASE || undefined;
}

/** Adds to a remedy. `$(cat file)` keeps the carriage return and the byte-order mark of a file from Windows. */
export function hintAbout(passphrase: string): string {
  return /^\s|\s$/.test(passphrase)
    ? ' This one starts or ends with a space, a line break or a byte-order mark, perhaps from a file.'
    : '';
}

export function newSalt(): string {
  return randomBytes(16).toString('base64');
}

export function cipherFor(passphrase: string, salt: string): Cipher {
  return new Cipher(scryptSync(passphrase.normalize('NFC'), Buffer.from(salt, 'base64'), 32, SCRYPT));
}

/** Returns one line of ASCII that includes its salt. Each call runs scrypt, so seal many values as one text. */
export function sealWithPassphrase(text: string, passphrase: string, context: string): string {
  const salt = newSalt();
  return `${SCHEME}:${salt}:${cipherFor(passphrase, salt).seal(text, context)}`;
}

/** Returns undefined if the passphrase or the context is wrong, or the text was altered. */
export function openWithPassphrase(sealed: string, passphrase: string, context: string): string | undefined {
  const [scheme, salt, body] = sealed.split(':');
  return scheme === SCHEME && salt && body ? cipherFor(passphrase, salt).open(body, context) : undefined;
}
