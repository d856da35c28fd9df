import { createConnection, type Socket } from 'node:net';
import { expandHome } from '../../../../util/directories.ts';
import { codeOf, HostError, messageOf } from '../../../../util/errors.ts';
import { KiB } from '../../../../util/units.ts';
import { sleep } from '../../../../util/wait.ts';
import { socketCandidates, type Uri } from '../uri.ts';
import { startSessionDaemon } from './session.ts';
import { established, type Transport } from './transport.ts';

const DAEMON_START_MS = 15_000;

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

const readBuffer = Buffer.allocUnsafeSlow(512 * KiB);

/** Node would allocate a buffer for each read, and collecting those would take a third of the time of a download. */
async function openReusingBuffer(path: string, signal: AbortSignal): Promise<Socket> {
  const callback = (length: number) => {
    socket.emit('data', readBuffer.subarray(0, length));
    return true;
  };
  const socket: Socket = createConnection({ path, onread: { buffer: readBuffer, callback } });
  return established(socket, 'connect', signal);
}

export function unixTransport(uri: Uri, signal: AbortSignal): Transport {
  const runtime = uri.session ? process.env.XDG_RUNTIME_DIR || expandHome('~/.cache') : '/var/run';
  async function connect(): Promise<Socket | HostError> {
    for (let paths = socketCandidates(uri, runtime); ; paths = paths.slice(1)) {
      const [path = ''] = paths;
      try {
        return await openReusingBuffer(path, signal);
      } catch (error) {
        if (codeOf(error) === 'EACCES') throw explain(uri, path, error);
        if (paths.length <= 1) return explain(uri, path, error);
      }
    }
  }
  return {
    async dial() {
      let result = await connect();
      const giveUpAt = result instanceof HostError && startSessionDaemon(uri) ? Date.now() + DAEMON_START_MS : 0;
      while (result instanceof HostError && Date.now() < giveUpAt) result = await sleep(50, signal).then(connect);
      if (result instanceof HostError) throw result;
      return result;
    },
  };
}
