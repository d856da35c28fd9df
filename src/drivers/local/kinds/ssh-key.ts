import { createHash } from 'node:crypto';
import * as z from 'zod';
import { defineKind, textLike } from '../../../sdk/index.ts';
import type { LocalClient } from '../api/client.ts';
import { type GeneratedNotes, generated, triggers } from './shared/generated.ts';

const schema = z.strictObject({
  type: z
    .enum(['ed25519', 'ecdsa', 'rsa'])
    .default('ed25519')
    .describe('ECDSA keys are P-256, and RSA keys 3072 bits.'),
  comment: textLike(/^[^\p{Cc}]*$/u, 'Keep it to one line.')
    .default('')
    .describe('Follows the public key.'),
  triggers,
});

type Spec = z.output<typeof schema>;

const BITS = { ed25519: undefined, ecdsa: 256, rsa: 3072 };

async function makePair({ type, comment }: Spec) {
  const { utils } = (await import('ssh2')).default;
  for (;;) {
    // The casts are needed because ssh2's types have a separate overload for each key type.
    const pair = utils.generateKeyPairSync(type as 'rsa', { bits: BITS[type] as number, comment });
    const [own, shared] = [utils.parseKey(pair.private), utils.parseKey(pair.public)];
    // ssh2 drops the leading zero of one Ed25519 key in 256, and then cannot parse it. Generate another.
    if (own instanceof Error || shared instanceof Error) continue;
    const digest = createHash('sha256').update(shared.getPublicSSH()).digest('base64');
    return {
      public_key: pair.public.trim(),
      private_key: pair.private,
      fingerprint: `SHA256:${digest.replace(/=+$/, '')}`,
    };
  }
}

export const sshKey = defineKind<LocalClient, Spec, GeneratedNotes>({
  meta: {
    name: 'local.ssh_key',
    description: 'An SSH key pair that is made once and kept, encrypted, in the state.',
    schema,
    attributes: {
      public_key: 'One line, for authorized_keys.',
      private_key: "In OpenSSH's format, with no passphrase.",
      fingerprint: 'As `ssh-keygen -l` prints it.',
    },
    secretAttributes: ['private_key'],
    rules: { type: 'replace', comment: 'replace', triggers: 'replace' },
    removal: 'data-loss',
    lateMs: 0,
  },

  ...generated<Spec>(makePair),
});
