import { existsSync } from 'node:fs';
import { homeDirectory, inHome, passwdEntry } from '../../util/account.ts';
import { UserError } from '../../util/errors.ts';

export interface SshAddress {
  /** A name, an address, or an alias from the user's SSH config. */
  readonly host: string;
  readonly port?: number;
  readonly user?: string;
}

export function localAccount(): { username: string; homedir: string } {
  return passwdEntry() ?? { username: process.env.USER ?? 'root', homedir: '' };
}

/** Reads `user@host:port`. */
export function parseSshAddress(text: string): SshAddress {
  const [, user, bracketed, plain, port] = /^(?:ssh:\/\/)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?$/.exec(text) ?? [];
  return { user, host: bracketed ?? plain ?? text, port: port === undefined ? undefined : Number(port) };
}

/** Rejects a host or user that is unsafe as an argument of ssh, or inside a ProxyCommand. */
export function checkAddress({ host, user }: SshAddress): void {
  if (/^[\w:][\w.:%-]*$/.test(host) && (user === undefined || /^\w[\w.@-]*$/.test(user))) return;
  throw new UserError(
    `"${user ? `${user}@` : ''}${host}" is not an SSH address`,
    'Write it like admin@kvm1.example.org.',
  );
}

/** The ssh arguments for this address. OpenSSH ignores HOME, so the config is named if HOME was changed. */
export function openSshArguments({ host, port, user }: SshAddress): string[] {
  const file = inHome('.ssh', 'config');
  const config = file && homeDirectory() !== localAccount().homedir && existsSync(file) ? ['-F', file] : [];
  return [...config, ...(port ? ['-p', String(port)] : []), ...(user ? ['-l', user] : []), '--', host];
}
