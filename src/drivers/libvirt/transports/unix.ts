import { homedir } from 'node:os';
import { join } from 'node:path';
import { codeOf, HostError, messageOf } from '../../../support/errors.ts';
import { socketCandidates, type Uri } from '../uri.ts';
import { openSocket, type Transport } from './transport.ts';

export const JOIN_THE_GROUP = 'Join the libvirt group (sudo usermod -aG libvirt $USER), then log in again.';

function explain(uri: Uri, path: string, error: unknown): HostError {
  const code = codeOf(error);
  const why =
    code === 'ENOENT'
      ? 'there is no such socket'
      : code === 'ECONNREFUSED'
        ? 'nothing listens there'
        : code === 'EACCES'
          ? 'permission denied'
          : messageOf(error);
  const start = uri.session ? 'virsh -c qemu:///session version' : 'sudo systemctl start libvirtd';
  const remedy =
    code === 'EACCES'
      ? JOIN_THE_GROUP
      : `Start the daemon (${start}), or set providers.libvirt.uri or LIBVIRT_DEFAULT_URI.`;
  return new HostError(`cannot connect to libvirt at ${path}: ${why}`, 'refused', remedy);
}

export function unixTransport(uri: Uri, signal: AbortSignal): Transport {
  const runtime = uri.session ? process.env.XDG_RUNTIME_DIR || join(homedir(), '.cache') : '/var/run';
  return {
    async dial() {
      let failure: HostError | undefined;
      for (const path of socketCandidates(uri, runtime)) {
        try {
          return await openSocket({ path }, signal);
        } catch (error) {
          failure = explain(uri, path, error);
          if (codeOf(error) === 'EACCES') break;
        }
      }
      throw failure;
    },
  };
}
