import * as z from 'zod';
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
});

export type Settings = z.output<typeof settings>;

export function uriOf({ uri }: Settings): Uri {
  return parseUri(uri ?? (process.env.LIBVIRT_DEFAULT_URI || 'qemu:///system'));
}

export function locate(given: Settings) {
  const { endpoint, portable } = uriOf(given);
  return { endpoint, remember: { ...given, uri: portable } };
}
