import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { hostname as localHostname } from 'node:os';
import { homeDirectory, userName } from '../../util/account.ts';
import { expandHome } from '../../util/directories.ts';
import { UserError } from '../../util/errors.ts';
import { append } from '../../util/json.ts';
import { checkAddress, localAccount, openSshArguments, parseSshAddress, type SshAddress } from './address.ts';
import { askTool } from './tools.ts';

export interface SshContext {
  /** Ends every wait of a login. It has no effect on a connection that is open. */
  readonly signal: AbortSignal;
  notice(message: string): void;
}

type Options = ReadonlyMap<string, readonly string[]>;

const DEFAULT_IDENTITIES = ['~/.ssh/id_ed25519', '~/.ssh/id_ecdsa', '~/.ssh/id_rsa'];
const DEFAULT_KNOWN_HOSTS = {
  UserKnownHostsFile: ['~/.ssh/known_hosts', '~/.ssh/known_hosts2'],
  GlobalKnownHostsFile: ['/etc/ssh/ssh_known_hosts', '/etc/ssh/ssh_known_hosts2'],
};

/** `ssh -G` joins paths with spaces, which a path may also hold. */
function splitPaths(line: string): string[] {
  return line.split(/ +(?=[~/%])/).flatMap((piece) => {
    const words = piece.split(' ');
    return !existsSync(piece) && words.some((word) => existsSync(word)) ? words : [piece];
  });
}

/** Lets `ssh -G` resolve the config, including Include and Match. Returns undefined if ssh is not installed. */
async function askOpenSsh(address: SshAddress, signal: AbortSignal): Promise<Options | undefined> {
  // OpenSSH refuses to run for a uid with no passwd entry.
  if (!userName()) return undefined;
  const result = await askTool('ssh', ['-T', '-G', ...openSshArguments(address)], signal);
  if (!result) return undefined;
  if (!result.succeeded)
    throw new UserError(
      `cannot read the SSH config: ${result.complaint}`,
      `Fix it until "ssh -G ${address.host}" works.`,
    );
  const options = new Map<string, string[]>();
  for (const [, key = '', value = ''] of result.stdout.matchAll(/^(\S+) (.*)$/gm))
    for (const one of key.endsWith('knownhostsfile') ? splitPaths(value) : [value]) append(options, key, one);
  return options;
}

/** The settings that the user's SSH config has for one host. Options are named as in ssh_config(5). */
export class HostConfig {
  readonly hostname: string;
  readonly port: number;
  readonly user: string;
  private readonly tokens: Record<string, string>;

  private constructor(
    address: SshAddress,
    private readonly options: Options,
  ) {
    this.hostname = this.text('HostName')?.replaceAll('%h', address.host) ?? address.host;
    this.port = address.port ?? this.number('Port') ?? 22;
    this.user = address.user ?? this.text('User') ?? localAccount().username;
    const [l, h, p, r] = [localHostname(), this.hostname, String(this.port), this.user];
    const j = parseSshAddress(this.proxy('ProxyJump')?.split(',').at(-1) ?? '').host;
    this.tokens = {
      ...{ l, h, p, r, j, '%': '%', n: address.host, d: homeDirectory() ?? '', u: localAccount().username },
      i: String(process.getuid?.()),
      k: this.text('HostKeyAlias') ?? address.host,
      L: l.replace(/\..*/, ''),
      C: createHash('sha1').update([l, h, p, r, j].join('')).digest('hex'),
    };
  }

  static async read(address: SshAddress, { signal, notice }: SshContext): Promise<HostConfig> {
    checkAddress(address);
    const options = await askOpenSsh(address, signal);
    return new HostConfig(address, options ?? (await import('./config-file.ts')).readConfigFile(address, notice));
  }

  /** Undefined if the option is not set, or is `none`. */
  text(option: string): string | undefined {
    const value = this.options.get(option.toLowerCase())?.join(' ');
    return value && value.toLowerCase() !== 'none' ? value : undefined;
  }

  /** Undefined for 0, which turns an option off. */
  number(option: string): number | undefined {
    return Number.parseInt(this.text(option) ?? '', 10) || undefined;
  }

  isOn(option: string): boolean {
    return /^(yes|true)$/i.test(this.text(option) ?? '');
  }

  isOff(option: string): boolean {
    return /^(no|false|off)$/i.test(this.text(option) ?? '');
  }

  /** Fills in tokens such as `%h`, and variables such as `${HOME}`. */
  expand(text: string, moreTokens: Record<string, string> = {}): string {
    return text.replace(/%(.)|\$\{(\w+)\}/g, (whole, token?: string, variable = '') =>
      token ? (moreTokens[token] ?? this.tokens[token] ?? whole) : (process.env[variable] ?? whole),
    );
  }

  paths(option: string, defaults: readonly string[] = []): string[] {
    return (this.options.get(option.toLowerCase()) ?? defaults)
      .filter((path) => path.toLowerCase() !== 'none' && (homeDirectory() || !path.startsWith('~/')))
      .map((path) => this.expand(expandHome(path)));
  }

  identityFiles(): string[] {
    return this.paths('IdentityFile', DEFAULT_IDENTITIES);
  }

  knownHostsFiles(option: keyof typeof DEFAULT_KNOWN_HOSTS): string[] {
    return this.paths(option, DEFAULT_KNOWN_HOSTS[option]);
  }

  agentSocket(): string | undefined {
    const [value = 'SSH_AUTH_SOCK'] = this.options.get('identityagent') ?? [];
    return /^(\$\w+|SSH_AUTH_SOCK)$/.test(value) ? process.env[value.replace('$', '')] : this.paths('IdentityAgent')[0];
  }

  /** Of these two options, only the one that was set first counts. */
  private proxy(option: 'ProxyJump' | 'ProxyCommand'): string | undefined {
    const first = [...this.options.keys()].find((key) => key === 'proxyjump' || key === 'proxycommand');
    return first === option.toLowerCase() ? this.text(option) : undefined;
  }

  /** Variables are left to the shell. */
  private expandTokens(text: string | undefined): string | undefined {
    return text?.replace(/%./g, (token) => this.expand(token));
  }

  jumps(): SshAddress[] {
    return this.expandTokens(this.proxy('ProxyJump'))?.split(',').map(parseSshAddress) ?? [];
  }

  proxyCommand(): string | undefined {
    return this.expandTokens(this.proxy('ProxyCommand'));
  }
}
