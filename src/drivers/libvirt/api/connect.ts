import { LibvirtClient } from './client.ts';
import { type Settings, uriOf } from './settings.ts';
import type { Transport } from './transports/transport.ts';
import { unixTransport } from './transports/unix.ts';
import type { Uri } from './uri.ts';

type Notice = (message: string) => void;

async function transportFor(uri: Uri, { ssh }: Settings, signal: AbortSignal, notice: Notice): Promise<Transport> {
  if (uri.transport === 'unix') return unixTransport(uri, signal);
  if (uri.transport === 'ssh') {
    const { sshTransport, systemSshTransport } = await import('./transports/ssh.ts');
    return ssh === 'system' || uri.parameters.command ? systemSshTransport(uri) : sshTransport(uri, signal, notice);
  }
  const { tcpTransport, tlsTransport } = await import('./transports/network.ts');
  return (uri.transport === 'tls' ? tlsTransport : tcpTransport)(uri, signal);
}

export async function connect(given: Settings, signal: AbortSignal, notice: Notice): Promise<LibvirtClient> {
  const uri = uriOf(given);
  const client = await LibvirtClient.connect(await transportFor(uri, given, signal, notice), uri.name, signal);
  client.comparesAll = given.verify_copies === 'all';
  client.migration = given;
  return client;
}
