import * as z from 'zod';
import { defineDriver } from '../../sdk/index.ts';
import { LibvirtClient } from './api/client.ts';
import { diagnose } from './api/diagnose.ts';
import type { Transport } from './api/transports/transport.ts';
import { unixTransport } from './api/transports/unix.ts';
import { parseUri, type Uri } from './api/uri.ts';
import { KINDS } from './kinds/index.ts';

const settings = z.strictObject({
  uri: z.string().optional().describe('Defaults to LIBVIRT_DEFAULT_URI, then qemu:///system.'),
  ssh: z
    .enum(['builtin', 'system'])
    .optional()
    .describe("For +ssh: vmctl's own client, which is the default, or the ssh program."),
});

type Settings = z.output<typeof settings>;

function uriOf({ uri }: Settings): Uri {
  return parseUri(uri ?? (process.env.LIBVIRT_DEFAULT_URI || 'qemu:///system'));
}

async function transportFor(uri: Uri, { ssh }: Settings, signal: AbortSignal): Promise<Transport> {
  if (uri.transport === 'unix') return unixTransport(uri, signal);
  if (uri.transport === 'ssh') {
    const { sshTransport, systemSshTransport } = await import('./api/transports/ssh.ts');
    return ssh === 'system' || uri.parameters.command ? systemSshTransport(uri) : sshTransport(uri, signal);
  }
  const { tcpTransport, tlsTransport } = await import('./api/transports/network.ts');
  return (uri.transport === 'tls' ? tlsTransport : tcpTransport)(uri, signal);
}

export const driver = defineDriver<LibvirtClient, Settings>({
  name: 'libvirt',
  description: "QEMU and KVM hosts, through libvirt's own protocol.",
  settings,
  kinds: KINDS,
  locate(given) {
    const { endpoint, portable } = uriOf(given);
    return { endpoint, remember: { ...given, uri: portable } };
  },
  async connect(given, signal) {
    const uri = uriOf(given);
    return LibvirtClient.connect(await transportFor(uri, given, signal), uri.name, signal);
  },
  diagnose,
});
