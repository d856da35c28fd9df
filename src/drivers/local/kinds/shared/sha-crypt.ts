import { createHash } from 'node:crypto';

export const CRYPT_ALPHABET = './0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz';
const ROUNDS = 5000;
const NOTHING = Buffer.alloc(0);

const digest = (...parts: Buffer[]) => createHash('sha512').update(Buffer.concat(parts)).digest();

/**
 * The format encodes the digest in groups of three bytes, 21 apart. Each group is rotated one further than the last.
 */
function encode(bytes: Buffer): string {
  const digits = (value: number, count: number) =>
    Array.from({ length: count }, (_, at) => CRYPT_ALPHABET[(value >> (6 * at)) & 63]).join('');
  const groups = Array.from({ length: 21 }, (_, group) => {
    const three = [0, 1, 2].map((at) => bytes.readUInt8(group + 21 * ((group + at) % 3)));
    return digits(Buffer.from(three).readUIntBE(0, 3), 4);
  });
  return groups.join('') + digits(bytes.readUInt8(63), 2);
}

/** The `$6$` hash of /etc/shadow, which every Linux guest reads and Node does not offer. */
export function shaCrypt(passwordText: string, saltText: string): string {
  const [password, salt] = [Buffer.from(passwordText), Buffer.from(saltText)];
  const alternate = digest(password, salt, password);
  const byBits = [...password.length.toString(2)].reverse().map((bit) => (bit === '1' ? alternate : password));
  let result = digest(password, salt, Buffer.alloc(password.length, alternate), ...byBits);
  const stretch = (part: Buffer, times: number) =>
    Buffer.alloc(part.length, digest(...Array<Buffer>(times).fill(part)));
  const [p, s] = [stretch(password, password.length), stretch(salt, 16 + result.readUInt8(0))];
  for (let round = 0; round < ROUNDS; round++) {
    const [first, last] = round % 2 ? [p, result] : [result, p];
    result = digest(first, round % 3 ? s : NOTHING, round % 7 ? p : NOTHING, last);
  }
  return `$6$${saltText}$${encode(result)}`;
}
