import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { homedir, userInfo } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expandHome } from '../../util/directories.ts';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import { append } from '../../util/json.ts';

export interface SshAddress {
  /** A name, an address, or an alias from the user's SSH config. */
  readonly host: string;
  readonly port?: number;
  readonly user?: string;
}

/** The settings that the user's SSH config has for one host. */
export interface HostConfig {
  readonly hostname: string;
  readonly port: number;
  readonly user: string;
  readonly identityFiles: readonly string[];
  readonly agent: string | undefined;
  readonly knownHostsFiles: readonly string[];
  readonly hostKeyAlias: string | undefined;
  readonly acceptNewKeys: boolean;
  readonly jumps: readonly SshAddress[];
  readonly proxyCommand: string | undefined;
}

type Options = Map<string, string[]>;

const DEFAULT_IDENTITIES = ['~/.ssh/id_ed25519', '~/.ssh/id_ecdsa', '~/.ssh/id_rsa'];

function account(): { username: string; homedir: string } {
  try {
    return userInfo();
  } catch {
    return { username: process.env.USER ?? 'root', homedir: '' };
  }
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
  const file = join(homedir(), '.ssh', 'config');
  const config = homedir() !== account().homedir && existsSync(file) ? ['-F', file] : [];
  return [...config, ...(port ? ['-p', String(port)] : []), ...(user ? ['-l', user] : []), '--', host];
}

/** Lets `ssh -G` resolve the config, including Include and Match. Returns undefined if ssh is not installed. */
async function askOpenSsh(address: SshAddress): Promise<Options | undefined> {
  try {
    const { stdout } = await promisify(execFile)('ssh', ['-G', ...openSshArguments(address)], { timeout: 30_000 });
    const options: Options = new Map();
    for (const [, key = '', value = ''] of stdout.matchAll(/^(\S+) (.*)$/gm)) append(options, key, value);
    return options;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw new UserError(
      `cannot read the SSH config: ${messageOf(error).trim()}`,
      `Mend it until "ssh -G ${address.host}" works.`,
    );
  }
}

async function readConfigFile({ host }: SshAddress): Promise<Options> {
  const file = join(homedir(), '.ssh', 'config');
  if (!existsSync(file)) return new Map();
  const { default: SshConfig } = await import('ssh-config');
  const found = SshConfig.parse(readFileSync(file, 'utf8')).compute(host, { matchExec: false });
  return new Map(Object.entries(found).map(([key, value]) => [key.toLowerCase(), [value].flat().map(String)]));
}

export async function configFor(address: SshAddress): Promise<HostConfig> {
  checkAddress(address);
  const options = (await askOpenSsh(address)) ?? (await readConfigFile(address));
  const one = (key: string) =>
    options
      .get(key)
      ?.join(' ')
      .replace(/^none$/, '') || undefined;
  const hostname = one('hostname')?.replaceAll('%h', address.host) ?? address.host;
  const port = address.port ?? Number(one('port') ?? 22);
  const user = address.user ?? one('user') ?? account().username;
  const tokens: Record<string, string> = {
    h: hostname,
    p: String(port),
    r: user,
    n: address.host,
    d: homedir(),
    u: account().username,
  };
  const fill = (text: string) => expandHome(text.replace(/%(.)/g, (_, token: string) => tokens[token] ?? token));
  const agent = options.get('identityagent')?.[0] ?? 'SSH_AUTH_SOCK';
  const proxyCommand = one('proxycommand');
  return {
    hostname,
    port,
    user,
    identityFiles: (options.get('identityfile') ?? DEFAULT_IDENTITIES).map(fill),
    agent:
      agent === 'none'
        ? undefined
        : /^(\$|SSH_AUTH_SOCK$)/.test(agent)
          ? process.env[agent.replace('$', '')]
          : fill(agent),
    knownHostsFiles:
      `${one('userknownhostsfile') ?? '~/.ssh/known_hosts'} ${one('globalknownhostsfile') ?? '/etc/ssh/ssh_known_hosts'}`
        .split(/ +(?=[~/%])/)
        .map(fill),
    hostKeyAlias: one('hostkeyalias'),
    acceptNewKeys: /^(accept-new|no|off|false)$/.test(one('stricthostkeychecking') ?? ''),
    jumps: one('proxyjump')?.split(',').map(parseSshAddress) ?? [],
    proxyCommand: proxyCommand && fill(proxyCommand),
  };
}
