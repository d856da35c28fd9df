import { randomInt } from 'node:crypto';
import * as z from 'zod';
import { defineKind } from '../../../sdk/index.ts';
import type { LocalClient } from '../api/client.ts';
import { type GeneratedNotes, generated, triggers } from './shared/generated.ts';
import { CRYPT_ALPHABET, shaCrypt } from './shared/sha-crypt.ts';

const LOWER = 'abcdefghijklmnopqrstuvwxyz';
const LETTERS = LOWER + LOWER.toUpperCase();

const schema = z.strictObject({
  length: z.int().min(8).max(256).default(24).describe('How many characters.'),
  symbols: z.string().default('').describe('Characters to use besides letters and digits, such as "-_.!".'),
  triggers,
});

type Spec = z.output<typeof schema>;

function draw(alphabet: string, length: number): string {
  const characters = [...new Set(alphabet)];
  return Array.from({ length }, () => characters[randomInt(characters.length)]).join('');
}

function choose({ length, symbols }: Spec): string {
  const classes = [LOWER, LOWER.toUpperCase(), '0123456789', symbols].filter(Boolean);
  for (;;) {
    // Start with a letter, so that the password is never taken for a flag or a number.
    const value = draw(LETTERS, 1) + draw(classes.join(''), length - 1);
    if (classes.every((members) => [...members].some((member) => value.includes(member)))) return value;
  }
}

export const password = defineKind<LocalClient, Spec, GeneratedNotes>({
  meta: {
    name: 'local.password',
    description: 'A password that is made once and kept, encrypted, in the state.',
    schema,
    attributes: {
      value: 'The password. It starts with a letter, and has both cases, a digit and one of any `symbols`.',
      hash: 'Its SHA-512 crypt hash, for `hashed_passwd` in cloud-init and `passwordHash` in Ignition.',
    },
    secretAttributes: ['value', 'hash'],
    rules: { length: 'replace', symbols: 'replace', triggers: 'replace' },
    removal: 'data-loss',
    lateMs: 0,
  },

  ...generated<Spec>((spec) => {
    const value = choose(spec);
    return { value, hash: shaCrypt(value, draw(CRYPT_ALPHABET, 16)) };
  }),
});
