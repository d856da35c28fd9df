/** Reads remotes and certificates from the configuration of the user's `lxc` or `incus` client. */
import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { parse } from 'yaml';
import * as z from 'zod';
import { messageOf, UserError } from '../../../util/errors.ts';
import { own } from '../../../util/json.ts';
import { suggest } from '../../../util/suggest.ts';

const configSchema = z.object({
  'default-remote': z.string().nullish(),
  remotes: z
    .record(
      z.string(),
      z.object({
        addr: z.string(),
        protocol: z.string().nullish(),
        project: z.string().nullish(),
        auth_type: z.string().nullish(),
      }),
    )
    .nullish(),
});

export interface Remote {
  readonly address: string;
  readonly protocol?: string;
  readonly project?: string;
  readonly authType?: string;
  /** The folder of the configuration that defines it. */
  readonly directory?: string;
}

const stream = (address: string): Remote => ({ address, protocol: 'simplestreams' });

function builtIn(server: string): Record<string, Remote> {
  return {
    local: { address: 'unix://' },
    images: stream(server === 'incus' ? 'https://images.linuxcontainers.org' : 'https://images.lxd.canonical.com'),
    ubuntu: stream('https://cloud-images.ubuntu.com/releases'),
    'ubuntu-daily': stream('https://cloud-images.ubuntu.com/daily'),
    'ubuntu-minimal': stream('https://cloud-images.ubuntu.com/minimal/releases'),
    'ubuntu-minimal-daily': stream('https://cloud-images.ubuntu.com/minimal/daily'),
  };
}

/** The folders of the client that matches `server` come first, since lxc and incus define `images:` differently. */
function directories(server = 'lxd'): string[] {
  const { LXD_CONF, INCUS_CONF } = process.env;
  const home = homedir();
  const [lxd, incus] =
    LXD_CONF || INCUS_CONF
      ? [[LXD_CONF], [INCUS_CONF]]
      : [[join(home, 'snap/lxd/common/config'), join(home, '.config/lxc')], [join(home, '.config/incus')]];
  return (server === 'incus' ? [...incus, ...lxd] : [...lxd, ...incus]).flatMap((path) => path || []);
}

function configsFor(server?: string) {
  return directories(server).flatMap((directory) => {
    const path = join(directory, 'config.yml');
    if (!existsSync(path)) return [];
    try {
      return [{ directory, ...configSchema.parse(parse(readFileSync(path, 'utf8')) ?? {}) }];
    } catch (error) {
      const why = error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error);
      throw new UserError(`cannot read ${path}: ${why}`, 'Mend the file, or give the provider a url or socket.');
    }
  });
}

export function defaultRemote(): string {
  return configsFor().find((config) => config['default-remote'])?.['default-remote'] ?? 'local';
}

export function findRemote(name: string, server = 'lxd'): Remote {
  const configs = configsFor(server);
  for (const { directory, remotes } of configs) {
    const found = own(remotes ?? undefined, name);
    if (!found) continue;
    const { addr, protocol, project, auth_type } = found;
    const authType = auth_type ?? undefined;
    return { address: addr, protocol: protocol ?? undefined, project: project ?? undefined, authType, directory };
  }
  const known = builtIn(server);
  const found = own(known, name);
  if (found) return found;
  const names = new Set([...configs.flatMap(({ remotes }) => Object.keys(remotes ?? {})), ...Object.keys(known)]);
  throw new UserError(`there is no remote "${name}" in the configuration of lxc or incus`, suggest(name, names));
}

/** The certificate that the client accepted when the remote was added. */
export function serverCertificateOf(name: string, { directory }: Remote): string | undefined {
  const path = directory && join(directory, 'servercerts', `${name}.crt`);
  return path && existsSync(path) ? path : undefined;
}

/** Returns the path of the client certificate and key, without an extension. Incus may keep a pair for each remote. */
export function clientPair(name?: string, remote?: Remote): string | undefined {
  return (remote?.directory ? [remote.directory] : directories())
    .flatMap((directory) => [...(name ? [join(directory, 'clientcerts', name)] : []), join(directory, 'client')])
    .find((stem) => existsSync(`${stem}.crt`));
}

export function localSocket(): string {
  const { LXD_SOCKET, LXD_DIR, INCUS_SOCKET, INCUS_DIR } = process.env;
  const within = (directory?: string) => directory && join(directory, 'unix.socket');
  const usual = ['/var/snap/lxd/common/lxd', '/var/lib/lxd', '/run/incus', '/var/lib/incus'].map(within);
  const found =
    LXD_SOCKET || within(LXD_DIR) || INCUS_SOCKET || within(INCUS_DIR) || usual.find((path) => existsSync(path ?? ''));
  if (found) return found;
  throw new UserError(
    `there is no LXD or Incus socket at ${usual.join(', ')}`,
    'Start the daemon, set LXD_DIR or INCUS_DIR, or give the provider a remote or url.',
  );
}
