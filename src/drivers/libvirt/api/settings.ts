import * as z from 'zod';
import { textLike } from '../../../sdk/index.ts';
import { parseUri, type Uri } from './uri.ts';

export const settings = z.strictObject({
  uri: z.string().optional().describe('Defaults to LIBVIRT_DEFAULT_URI, then qemu:///system.'),
  ssh: z
    .enum(['builtin', 'system'])
    .optional()
    .describe("For +ssh: vmctl's own client, which is the default, or the ssh program."),
  verify_copies: z
    .enum(['sample', 'all'])
    .optional()
    .describe('How much of a large disk that moves to this host is read back and compared. Defaults to sample.'),
  migration_address: textLike(
    /^([\w.-]+|[\da-f]*:[\da-f.]*:[\da-f:.]*)$/i,
    'Write a host name or an IP address, without a port.',
  )
    .optional()
    .describe('The name or address at which other hosts reach this one. With it, running machines move here live.'),
  migration_tls: z
    .boolean()
    .optional()
    .describe(
      "Whether a live move to this host is encrypted, with QEMU's certificates on both hosts. Defaults to true.",
    ),
});

export type Settings = z.output<typeof settings>;

/** How machines migrate to a host. */
export type MigrationSettings = Pick<Settings, 'migration_address' | 'migration_tls'>;

export function uriOf({ uri }: Settings): Uri {
  return parseUri(uri ?? (process.env.LIBVIRT_DEFAULT_URI || 'qemu:///system'));
}

export function locate(given: Settings) {
  const { endpoint, portable } = uriOf(given);
  return { endpoint, remember: { ...given, uri: portable } };
}
