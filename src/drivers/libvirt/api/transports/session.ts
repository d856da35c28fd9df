import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import { socketCandidates, type Uri } from '../uri.ts';

const DAEMON_FOLDERS = ['/usr/sbin', '/usr/bin', '/usr/local/sbin', '/opt/homebrew/sbin'];

/**
 * Starts the user's session daemon, which exits when idle and relies on clients to start it. Returns whether it did.
 */
export function startSessionDaemon(uri: Uri): boolean {
  // For root, the same program would become the system daemon.
  if (!uri.session || uri.parameters.socket || process.getuid?.() === 0 || process.env.LIBVIRT_AUTOSTART === '0')
    return false;
  const program = socketCandidates(uri, '')
    .map((socket) => basename(socket, '-sock').replace(/^libvirt$/, 'libvirtd'))
    .flatMap((name) => DAEMON_FOLDERS.map((folder) => join(folder, name)))
    .find((path) => existsSync(path));
  if (!program) return false;
  // The daemon outlives this run, so it gets only a few environment variables, and no secrets.
  const kept = Object.entries(process.env).filter(([name]) => /^(PATH|HOME|USER|LOGNAME|TMPDIR|XDG_\w+)$/.test(name));
  spawn(program, ['--timeout=120'], { cwd: '/', env: Object.fromEntries(kept), detached: true, stdio: 'ignore' })
    .on('error', () => {})
    .unref();
  return true;
}
