import { existsSync } from 'node:fs';
import { createConnection } from 'node:net';
import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { codeOf, HostError, messageOf, UserError } from '../../support/errors.ts';

export interface Target {
  /** What the daemon is asked to open, such as `qemu:///system`. */
  readonly name: string;
  dial(): Promise<Duplex>;
}

function defaultSocket(session: boolean): string {
  const runtime = session ? process.env.XDG_RUNTIME_DIR || join(homedir(), '.cache') : '/var/run';
  const modular = join(runtime, 'libvirt', 'virtqemud-sock');
  return existsSync(modular) ? modular : join(runtime, 'libvirt', 'libvirt-sock');
}

function dialSocket(path: string): Promise<Duplex> {
  return new Promise((resolve, reject) => {
    const socket = createConnection(path, () => resolve(socket));
    socket.once('error', (error) => {
      const code = codeOf(error);
      const why =
        code === 'ENOENT'
          ? 'there is no such socket'
          : code === 'ECONNREFUSED'
            ? 'nothing listens there'
            : messageOf(error);
      const remedy =
        code === 'EACCES'
          ? 'Join the libvirt group (sudo usermod -aG libvirt $USER), then log in again.'
          : 'Start the daemon (sudo systemctl start libvirtd), or set providers.libvirt.uri or LIBVIRT_DEFAULT_URI.';
      reject(new HostError(`cannot connect to libvirt at ${path}: ${why}`, 'refused', remedy));
    });
  });
}

export function parseUri(text: string): Target {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const [driver, transport = 'unix'] = url?.protocol.slice(0, -1).split('+') ?? [];
  if (!url || !driver || transport !== 'unix' || url.host) {
    throw new UserError(
      `"${text}" is not a local libvirt URI`,
      'Write qemu:///system, or qemu+unix:///system?socket=PATH.',
    );
  }
  const socket = url.searchParams.get('socket') ?? defaultSocket(url.pathname === '/session');
  return { name: `${driver}://${url.pathname}`, dial: () => dialSocket(socket) };
}
