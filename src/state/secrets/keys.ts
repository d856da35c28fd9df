import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { writeAtomically } from '../../util/atomic-file.ts';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import { cached } from '../../util/json.ts';
import { Cipher } from './cipher.ts';
import { Codec } from './codec.ts';
import { cipherFor, hintAbout, newSalt, passphraseOf } from './passphrase.ts';

/** Identifies a state's key, and is stored in plain text. `check` distinguishes a wrong key from a damaged record. */
type Keyring = { readonly check: string } & (
  | { readonly source: 'file' }
  | { readonly source: 'passphrase'; readonly salt: string }
);

const checkOf = (cipher: Cipher) => cipher.digest('key check').slice(0, 32);

export function usesKeyFile(keyring: string | null): boolean {
  return keyring !== null && (JSON.parse(keyring) as Keyring).source === 'file';
}

export function passphraseCodec(passphrase: string): Codec {
  const salt = newSalt();
  const cipher = cipherFor(passphrase, salt);
  return new Codec(JSON.stringify({ source: 'passphrase', salt, check: checkOf(cipher) } satisfies Keyring), cipher);
}

/** Finds or creates the key of one state, from its key file or from the passphrase. */
export class Keys {
  private readonly opened = new Map<string, Codec>();

  constructor(
    /** Names the state or backup in messages, as in "the state PATH". */
    private readonly subject: string,
    /** A shared (PostgreSQL) state has no key file. */
    private readonly keyFile: string | undefined,
    /** In place of VMCTL_PASSPHRASE, for reading. */
    private readonly passphrase?: string,
  ) {}

  open(keyring: string | null): Codec {
    if (keyring === null) return new Codec();
    return cached(this.opened, keyring, () => {
      const ring = JSON.parse(keyring) as Keyring;
      return new Codec(keyring, ring.source === 'file' ? this.fromFile(ring) : this.fromPassphrase(ring));
    });
  }

  private fromPassphrase({ salt, check }: Keyring & { source: 'passphrase' }): Cipher {
    const passphrase = this.passphrase || passphraseOf();
    if (!passphrase) {
      throw new UserError(
        `${this.subject} holds secrets, and VMCTL_PASSPHRASE is not set`,
        'Nothing was changed. Set it to the passphrase that sealed them.',
      );
    }
    const cipher = cipherFor(passphrase, salt);
    if (checkOf(cipher) === check) return cipher;
    throw new UserError(
      `${this.passphrase ? 'passphrase' : 'VMCTL_PASSPHRASE'} is wrong for ${this.subject}`,
      `Nothing was changed. Set it to the passphrase that sealed its secrets.${hintAbout(passphrase)}`,
    );
  }

  private fromFile({ check }: Keyring): Cipher {
    const cipher = this.readKeyFile();
    if (checkOf(cipher) === check) return cipher;
    throw new UserError(
      `the key file ${this.keyFile} is wrong for ${this.subject}`,
      'Nothing was changed. Put back the key file that was made with it.',
    );
  }

  private readKeyFile(): Cipher {
    try {
      return new Cipher(Buffer.from(readFileSync(this.keyFile ?? '', 'utf8'), 'base64'));
    } catch (error) {
      const fault = codeOf(error) === 'ENOENT' ? 'is missing' : `cannot be read: ${messageOf(error)}`;
      throw new UserError(
        `${this.subject} holds secrets, and its key file ${this.keyFile} ${fault}`,
        'Nothing was changed. Put the key file back; if it is lost, set the state aside and run "vmctl state recover".',
      );
    }
  }

  assertCanCreate(): void {
    if (this.keyFile || passphraseOf()) return;
    throw new UserError(
      `${this.subject} is shared and would hold a secret, which requires VMCTL_PASSPHRASE`,
      'Set it to a long random passphrase, the same wherever this stack is used.',
    );
  }

  /** Returns a codec for a state that is not sealed yet. Reuses an existing key file, because backups may need it. */
  create(): Codec {
    this.assertCanCreate();
    const passphrase = passphraseOf();
    if (passphrase || !this.keyFile) return passphraseCodec(passphrase as string);
    if (!existsSync(this.keyFile))
      writeAtomically(this.keyFile, (temporary) => writeFileSync(temporary, `${randomBytes(32).toString('base64')}\n`));
    if (Buffer.from(readFileSync(this.keyFile, 'utf8'), 'base64').length < 32)
      throw new UserError(`${this.keyFile} is not a key file`, 'Remove it, and vmctl makes one.');
    const cipher = this.readKeyFile();
    return new Codec(JSON.stringify({ source: 'file', check: checkOf(cipher) } satisfies Keyring), cipher);
  }
}
