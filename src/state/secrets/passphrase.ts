import { randomBytes, scryptSync } from 'node:crypto';
import { Cipher } from './cipher.ts';

/** 32 MiB, and about 0.1 s. Released: another cost needs another scheme name. */
const SCRYPT = { N: 2 ** 15, r: 8, p: 1, maxmem: 2 ** 26 };
const SCHEME = 'scrypt1';

/** An empty one counts as unset, which is what a CI job gets for a secret that it may not read. */
export function passphraseOf(environment: NodeJS.ProcessEnv = process.env): string | undefined {
  return environment.VMCTL_PASSPHRASE || undefined;
}

export function newSalt(): string {
  return randomBytes(16).toString('base64');
}

export function cipherFor(passphrase: string, salt: string): Cipher {
  return new Cipher(scryptSync(passphrase.normalize('NFC'), Buffer.from(salt, 'base64'), 32, SCRYPT));
}

/** One line of ASCII that carries its own salt. Each call runs scrypt, so seal many values as one text. */
export function sealWithPassphrase(text: string, passphrase: string, context: string): string {
  const salt = newSalt();
  return `${SCHEME}:${salt}:${cipherFor(passphrase, salt).seal(text, context)}`;
}

/** Undefined if the passphrase or the context is wrong, or the text was altered. */
export function openWithPassphrase(sealed: string, passphrase: string, context: string): string | undefined {
  const [scheme, salt, body] = sealed.split(':');
  return scheme === SCHEME && salt && body ? cipherFor(passphrase, salt).open(body, context) : undefined;
}
