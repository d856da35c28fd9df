/** Decides whether to trust the key that a server has shown. */
import { createHash } from 'node:crypto';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { HostError, messageOf } from '../../util/errors.ts';
import type { HostConfig, SshContext } from './config.ts';
import { addEntry, entriesInFile, entriesInText, type KnownHostEntry } from './known-hosts.ts';
import { askTool, readIfReadable, wordsOf } from './tools.ts';

export interface HostKeySettings {
  /** Used instead of the user's known_hosts files. */
  readonly knownHostsFile?: string;
  /** The default follows the SSH config. A function throws to refuse. A revoked key is refused in every case. */
  readonly hostKeys?: 'accept-new' | 'ignore' | ((key: string) => void);
  /** The key that a `hostKeys` function expects, so that the server is asked for one of that type. */
  readonly expectedKey?: string;
}

export class HostKeyRefused extends HostError {}

const USE_SYSTEM_SSH = 'Set "ssh: system" on the provider.';

const base64Of = (key: string) => key.split(' ')[1] ?? '';
const placeOf = ({ file, line }: KnownHostEntry) => `${file ?? 'KnownHostsCommand'}:${line}`;

export function fingerprintOf(key: string): string {
  return `SHA256:${createHash('sha256').update(base64Of(key), 'base64').digest('base64').replace(/=+$/, '')}`;
}

/** In the wire format, an RSA key is its type, its exponent and its modulus, each after its length. */
function rsaBits(key: string): number {
  const blob = Buffer.from(base64Of(key), 'base64');
  const skip = (at: number) => at + 4 + blob.readUInt32BE(at);
  return BigInt(`0x${blob.toString('hex', skip(skip(0)) + 4)}`).toString(2).length;
}

/** `file` is a list of keys, or a binary revocation list. Undefined if it cannot be read. */
async function isRevokedBy(file: string, key: string, signal: AbortSignal): Promise<boolean | undefined> {
  const text = readIfReadable(file);
  if (!text?.startsWith('SSHKRL')) return text?.replace(/^\s*#.*/gm, '').includes(base64Of(key));
  const folder = await mkdtemp(join(tmpdir(), 'vmctl-'));
  try {
    await writeFile(join(folder, 'key.pub'), key);
    const result = await askTool('ssh-keygen', ['-Q', '-f', file, join(folder, 'key.pub')], signal);
    return result?.succeeded ? false : /REVOKED$/m.test(result?.stdout ?? '') || undefined;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** The host key check of one login. */
export class HostKeyCheck {
  /** The name in known_hosts. */
  private readonly name: string;
  /** OpenSSH falls back on the name without its port. */
  private readonly bareName: string;
  private readonly userFiles: readonly string[];
  private readonly policy: HostKeySettings['hostKeys'] | 'strict' | 'off';
  private inFiles?: Promise<KnownHostEntry[]>;

  constructor(
    private readonly settings: HostKeySettings,
    private readonly config: HostConfig,
    private readonly context: SshContext,
  ) {
    const alias = config.text('HostKeyAlias');
    this.bareName = (alias ?? config.hostname).toLowerCase();
    this.name = alias || config.port === 22 ? this.bareName : `[${this.bareName}]:${config.port}`;
    this.userFiles = settings.knownHostsFile ? [settings.knownHostsFile] : config.knownHostsFiles('UserKnownHostsFile');
    this.policy = settings.hostKeys ?? this.configuredPolicy();
  }

  private configuredPolicy() {
    const { config } = this;
    const isDirect = config.jumps().length === 0 && !config.proxyCommand() && !config.text('HostKeyAlias');
    const isLoopback = isDirect && /^(localhost|127(\.\d+){3}|::1)$/.test(this.bareName);
    if (isLoopback && config.isOn('NoHostAuthenticationForLocalhost')) return 'ignore';
    if (config.isOff('StrictHostKeyChecking')) return 'off';
    return config.text('StrictHostKeyChecking') === 'accept-new' ? 'accept-new' : 'strict';
  }

  private fileEntries(): Promise<KnownHostEntry[]> {
    const files = [...this.userFiles, ...this.config.knownHostsFiles('GlobalKnownHostsFile')];
    const lookUp = (name: string) => files.map((file) => entriesInFile(file, name, this.context.signal));
    this.inFiles ??= Promise.all([...new Set([this.name, this.bareName])].flatMap(lookUp)).then((all) => all.flat());
    return this.inFiles;
  }

  /** KnownHostsCommand is asked twice: first with no key, to choose an algorithm, and then with the one shown. */
  private async entries(key?: string): Promise<KnownHostEntry[]> {
    const inFiles = await this.fileEntries();
    const [program, ...args] = wordsOf(this.config.text('KnownHostsCommand') ?? '');
    if (!program) return inFiles;
    const [t = 'NONE', K = 'NONE'] = key?.split(' ') ?? [];
    const tokens = { H: this.name, I: key ? 'HOSTNAME' : 'ORDER', t, K, f: key ? fingerprintOf(key) : 'NONE' };
    const expanded = args.map((word) => this.config.expand(word, tokens));
    const result = await askTool(program, expanded, this.context.signal);
    if (result?.succeeded) return [...inFiles, ...entriesInText(result.stdout, this.name)];
    const why = result?.complaint ?? `${program} is not installed`;
    throw new HostKeyRefused(`KnownHostsCommand failed for ${this.name}: ${why}`, 'refused', 'Check the SSH config.');
  }

  /** The keys that would pass, as far as they are known beforehand. */
  async expectedKeys(): Promise<string[]> {
    if (typeof this.policy === 'function' || this.policy === 'ignore') return [this.settings.expectedKey ?? ''];
    const plain = (await this.entries()).filter(({ marker }) => !marker);
    const exact = plain.filter(({ name }) => name === this.name);
    return (exact.length > 0 ? exact : plain).map(({ key }) => key);
  }

  private refusal(key: string, why: string, remedy: string): HostKeyRefused {
    return new HostKeyRefused(`the SSH host key of ${this.name} ${why} (${fingerprintOf(key)})`, 'refused', remedy);
  }

  private async refuseIfBanned(key: string, entries: readonly KnownHostEntry[]): Promise<void> {
    const remedy = 'Give the host a new key.';
    const revocation = entries.find((entry) => entry.marker === '@revoked' && entry.key === key);
    if (revocation) throw this.refusal(key, `is revoked at ${placeOf(revocation)}`, remedy);
    for (const file of this.config.paths('RevokedHostKeys')) {
      const revoked = await isRevokedBy(file, key, this.context.signal);
      if (revoked) throw this.refusal(key, `is revoked in ${file}`, remedy);
      if (revoked === undefined)
        throw this.refusal(
          key,
          `cannot be looked up in ${file}`,
          'Check RevokedHostKeys in the SSH config. A binary list needs ssh-keygen.',
        );
    }
    const leastBits = this.config.number('RequiredRSASize') ?? 1024;
    if (key.startsWith('ssh-rsa ') && rsaBits(key) < leastBits)
      throw this.refusal(key, `has fewer than the ${leastBits} bits of RequiredRSASize`, remedy);
  }

  /** Throws unless the login may go on. */
  async verify(key: string): Promise<void> {
    const { policy, name } = this;
    const onlyBans = typeof policy === 'function' || policy === 'ignore';
    const entries = await (onlyBans ? this.fileEntries() : this.entries(key));
    await this.refuseIfBanned(key, entries);
    if (typeof policy === 'function') policy(key);
    if (onlyBans) return;

    const plain = entries.filter(({ marker }) => !marker);
    const exact = plain.filter((entry) => entry.name === name);
    if ((exact.length > 0 ? exact : plain).some((entry) => entry.key === key)) return;
    const hasAuthority = entries.some(
      (entry) => entry.marker === '@cert-authority' && (entry.name === name || policy === 'strict'),
    );
    const [earlier] = exact;
    if (hasAuthority && policy !== 'off')
      throw this.refusal(
        key,
        'can only be checked by its certificate',
        `The built-in client reads no certificates. ${USE_SYSTEM_SSH}`,
      );
    if (earlier) return this.changed(key, earlier);
    const [file] = this.userFiles;
    if (policy === 'strict' || !file) throw this.unknown(key, file);
    try {
      addEntry(file, name, key, this.config.isOn('HashKnownHosts'));
    } catch (error) {
      this.context.notice(`The SSH host key of ${name} is accepted, but cannot be saved: ${messageOf(error)}`);
    }
  }

  private changed(key: string, earlier: KnownHostEntry): void {
    const removal = earlier.file
      ? ` If the host was reinstalled, run: ssh-keygen -f '${earlier.file}' -R '${this.name}'`
      : '';
    const why = `differs from the one at ${placeOf(earlier)}`;
    const refusal = this.refusal(key, why, `Someone may be intercepting the connection.${removal}`);
    if (this.policy !== 'off') throw refusal;
    this.context.notice(`StrictHostKeyChecking is off, so vmctl logs in although ${refusal.message}.`);
  }

  private unknown(key: string, file: string | undefined): HostKeyRefused {
    const remedy = `Check that fingerprint, then connect once with ssh, or add this line to ${file ?? 'a UserKnownHostsFile'}:\n  ${this.name} ${key}`;
    const dns = this.config.isOn('VerifyHostKeyDNS')
      ? `The built-in client lacks VerifyHostKeyDNS. ${USE_SYSTEM_SSH} Or: `
      : '';
    return this.refusal(key, 'is not known', dns + remedy);
  }
}
