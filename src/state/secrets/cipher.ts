import { createCipheriv, createDecipheriv, createHmac, hkdfSync, randomBytes } from 'node:crypto';

const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/**
 * Seals text (encrypts and authenticates it, with AES-256-GCM) and computes keyed digests. Each uses its own subkey.
 */
export class Cipher {
  readonly #sealing: Buffer;
  readonly #digesting: Buffer;

  constructor(key: Buffer) {
    const subkey = (use: string) => Buffer.from(hkdfSync('sha256', key, '', `vmctl ${use}`, 32));
    this.#sealing = subkey('seal');
    this.#digesting = subkey('digest');
  }

  /** `context` names where the text is stored. It is authenticated, so that two sealed texts cannot be swapped. */
  seal(text: string, context: string): string {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv('aes-256-gcm', this.#sealing, nonce).setAAD(Buffer.from(context));
    return Buffer.concat([nonce, cipher.update(text, 'utf8'), cipher.final(), cipher.getAuthTag()]).toString('base64');
  }

  /** Returns undefined if the key or the context is wrong, or the text was altered. */
  open(sealed: string, context: string): string | undefined {
    const bytes = Buffer.from(sealed, 'base64');
    if (bytes.length < NONCE_BYTES + TAG_BYTES) return undefined;
    const decipher = createDecipheriv('aes-256-gcm', this.#sealing, bytes.subarray(0, NONCE_BYTES));
    decipher.setAAD(Buffer.from(context)).setAuthTag(bytes.subarray(-TAG_BYTES));
    try {
      return Buffer.concat([decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()]).toString();
    } catch {
      return undefined;
    }
  }

  /** An HMAC: equal texts have equal digests, but a guess at the text cannot be checked without the key. */
  digest(text: string): string {
    return createHmac('sha256', this.#digesting).update(text).digest('hex');
  }
}
