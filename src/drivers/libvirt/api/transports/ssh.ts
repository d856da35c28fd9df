import { setMaxListeners } from 'node:events';
import type { Duplex } from 'node:stream';
import { checkAddress, openSshArguments } from '../../../../transport/ssh/address.ts';
import { connectSsh, type SshTarget } from '../../../../transport/ssh/connect.ts';
import { type SshConnection, shellQuote } from '../../../../transport/ssh/connection.ts';
import { collectStderr, forwardedStream, processStream } from '../../../../transport/ssh/process-stream.ts';
import { HostError } from '../../../../util/errors.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { orAbort } from '../../../../util/wait.ts';
import { Reconnecting } from '../reconnecting.ts';
import { socketCandidates, type Uri } from '../uri.ts';
import type { Transport } from './transport.ts';

const isRefusal = (error: unknown) => error instanceof HostError && error.outcome === 'refused';

function hostKeysOf({ parameters }: Uri) {
  if (parameters.no_verify === '1' || parameters.known_hosts_verify === 'ignore') return 'ignore';
  return parameters.known_hosts_verify === 'auto' ? 'accept-new' : undefined;
}

/**
 * Returns a remote shell command that connects its stdin and stdout to the daemon. virt-ssh-helper is preferred to
 * netcat, because it also finds and starts a session daemon.
 */
function relayCommand(uri: Uri): string {
  const { proxy, netcat, socket } = uri.parameters;
  const helper = `exec virt-ssh-helper ${shellQuote(uri.name)}`;
  const nc = shellQuote(netcat ?? 'nc');
  const viaNetcat = `exec ${nc} $(${nc} -h 2>&1 | grep -q -e '-q' && echo -q0) -U ${shellQuote(socketCandidates(uri, '/var/run').at(-1) ?? '')}`;
  if (proxy === 'native') return helper;
  return `sh -c ${shellQuote(proxy === 'netcat' || netcat || socket ? viaNetcat : `command -v virt-ssh-helper >/dev/null && ${helper}; ${viaNetcat}`)}`;
}

async function relay(connection: SshConnection, uri: Uri, signal: AbortSignal): Promise<Duplex> {
  const channel = await connection.spawn(relayCommand(uri), signal);
  const stderr = collectStderr(channel.stderr);
  channel.prependListener('close', (status?: number) => {
    const remedy = `Start libvirtd there, and put the user in the libvirt group (sudo usermod -aG libvirt USER).`;
    if (status)
      channel.emit('error', new HostError(`${connection.label} cannot reach libvirt: ${stderr()}`, 'unknown', remedy));
  });
  return channel;
}

/** Uses the built-in SSH client. All channels share one SSH connection. */
export function sshTransport(uri: Uri, interrupted: AbortSignal, notice: (message: string) => void): Transport {
  const { host, port, user, parameters } = uri;
  const target: SshTarget = {
    host,
    port,
    user,
    keyFile: parameters.keyfile,
    knownHostsFile: parameters.known_hosts,
    hostKeys: hostKeysOf(uri),
  };
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  const signal = AbortSignal.any([interrupted, closing.signal]);
  const shared = new Reconnecting(() => connectSsh(target, { signal, notice }));
  // Forwarding a socket is much quicker than running a relay, but sshd may forbid it.
  let sockets =
    parameters.proxy === 'native' || parameters.proxy === 'netcat' || (uri.session && !parameters.socket)
      ? []
      : socketCandidates(uri, '/var/run');
  return {
    async dial() {
      const connection = await shared.get();
      // A step that was interrupted may still need a channel, to record what it did.
      for (const path of sockets) {
        const channel = await tolerating(isRefusal, connection.forwardSocket(path, closing.signal));
        if (!channel) continue;
        sockets = [path];
        return channel;
      }
      return relay(connection, uri, closing.signal);
    },
    tunnel: async (guest, guestPort, giveUp) => (await orAbort(shared.get(), giveUp)).forward(guest, guestPort, giveUp),
    close() {
      closing.abort(new HostError(`the SSH connection to ${host} was closed`, 'unknown'));
      return shared.close();
    },
  };
}

/** Runs the ssh program, which supports certificates, hardware keys, Kerberos and shared connections. */
export function systemSshTransport(uri: Uri): Transport {
  checkAddress(uri);
  const { command = 'ssh', keyfile, known_hosts } = uri.parameters;
  const checking = {
    ignore: ['StrictHostKeyChecking=no', 'UserKnownHostsFile=/dev/null'],
    'accept-new': ['StrictHostKeyChecking=accept-new'],
    known: [],
  };
  const options = [
    ...['BatchMode=yes', 'ConnectTimeout=30', 'ServerAliveInterval=10', 'ServerAliveCountMax=6'],
    ...checking[hostKeysOf(uri) ?? 'known'],
    ...(known_hosts ? [`UserKnownHostsFile=${JSON.stringify(known_hosts)}`] : []),
  ];
  const common = [
    '-T',
    '-e',
    'none',
    ...options.flatMap((option) => ['-o', option]),
    ...(keyfile ? ['-i', keyfile] : []),
  ];
  return {
    dial: async () => processStream(command, [...common, ...openSshArguments(uri), relayCommand(uri)]),
    tunnel: (guest, port, signal) =>
      forwardedStream(command, guest, port, [...common, ...openSshArguments(uri)], signal),
  };
}
