import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Guest, GuestShell, ReadyContext } from '../../../sdk/index.ts';
import { parseSshAddress } from '../../../transport/ssh/config.ts';
import { connectSsh, SshLoginRefused, type SshTarget, SshUnreachable } from '../../../transport/ssh/connect.ts';
import type { SshConnection } from '../../../transport/ssh/connection.ts';
import { fingerprintOf } from '../../../transport/ssh/known-hosts.ts';
import { messageOf } from '../../../util/errors.ts';
import { TimedOut, withDeadline } from '../../../util/wait.ts';
import type { GuestNotes, GuestSpec, SshSettings } from '../fields.ts';
import { sshShell } from './ssh-shell.ts';
import { GuestFailure, isTransient, NotYet, orAbort } from './watch.ts';

const CONNECT_MS = 10_000;
const LOGIN_MS = 60_000;

/** Without the options and the comment that a line of a key file may have. */
function bareKey(line: string): string {
  return /(?:ssh|ecdsa|sk)-\S+ AAAA\S+/.exec(line)?.[0] ?? line;
}

function readKey(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    throw new GuestFailure(`cannot read ssh.private_key_file: ${messageOf(error)}`, 'Check the path.');
  }
}

/** The way to a guest's ports: direct, through a bastion, or through the hypervisor. */
export class GuestRoute {
  private readonly settings: SshSettings;
  private bastion?: SshConnection;
  private login?: SshConnection;

  constructor(
    private readonly context: ReadyContext<unknown, GuestSpec, GuestNotes>,
    private readonly guest: Guest,
    private readonly findAddresses: () => Promise<string[]>,
  ) {
    this.settings = context.spec.ssh ?? {};
  }

  private async credentials(): Promise<Pick<SshTarget, 'privateKey'>> {
    const { private_key, private_key_file } = this.settings;
    const privateKey = private_key ?? (private_key_file && readKey(private_key_file));
    if (privateKey === undefined) return {};
    const parsed = (await import('ssh2')).default.utils.parseKey(privateKey);
    if (!(parsed instanceof Error) && parsed.isPrivateKey()) return { privateKey };
    throw new GuestFailure(
      `ssh.${private_key ? 'private_key' : 'private_key_file'} holds no private key that vmctl can use`,
      'A key with a passphrase belongs in the agent: run ssh-add, and leave this field out.',
    );
  }

  /** A bastion is a host like any other, so known_hosts decides whether to trust it. */
  private async throughBastion(hops: string, host: string, port: number): Promise<Duplex> {
    if (!this.bastion || this.bastion.closed) {
      const credentials = await this.credentials();
      const target = hops
        .split(',')
        .map((hop): SshTarget => ({ ...parseSshAddress(hop.trim()), ...credentials, timeoutMs: LOGIN_MS }))
        .reduce((jump, hop) => ({ ...hop, jump }));
      this.bastion = await connectSsh(target, this.context.signal).catch((error: unknown) => {
        const booting = error instanceof SshUnreachable || error instanceof SshLoginRefused;
        throw booting || !isTransient(error) ? error : new GuestFailure(error.message, error.remedy);
      });
    }
    return this.bastion.forward(host, port);
  }

  /** Undefined where the guest is reached directly. */
  private tunnelTo(host: string, port: number): (() => Promise<Duplex>) | undefined {
    const { bastion, direct } = this.settings;
    const { tunnel } = this.guest;
    if (bastion) return () => this.throughBastion(bastion, host, port);
    return tunnel && !direct ? () => tunnel.call(this.guest, host, port) : undefined;
  }

  /** A guest with several interfaces may be reachable on only one. */
  private async atAnyAddress<T>(attempt: (host: string) => Promise<T>): Promise<T> {
    const faults: Error[] = [];
    for (const host of this.settings.host ? [this.settings.host] : await this.findAddresses()) {
      try {
        return await attempt(host);
      } catch (error) {
        if (this.context.signal.aborted || !isTransient(error)) throw error;
        faults.push(error);
      }
    }
    const remedy = faults.some((fault) => fault instanceof SshLoginRefused)
      ? 'Check ssh.user, and that the key is in ssh.private_key or in your agent.'
      : 'If this machine has no route to the guest, set ssh.bastion.';
    throw new NotYet(faults.map(messageOf).join('; '), remedy);
  }

  /** Connects to the port once, and hangs up. */
  probePort(port: number): Promise<void> {
    const direct = async (host: string, signal: AbortSignal) => {
      const socket = connect(port, host);
      try {
        await orAbort(once(socket, 'connect'), signal);
      } catch (error) {
        throw signal.aborted ? error : new NotYet(messageOf(error));
      } finally {
        socket.on('error', () => {}).destroy();
      }
    };
    return this.atAnyAddress((host) => {
      const tunnel = this.tunnelTo(host, port);
      const ms = tunnel ? LOGIN_MS : CONNECT_MS;
      const expired = () => new TimedOut(`connecting to ${host}`, ms);
      const hangUp = (stream: Duplex) => void stream.on('error', () => {}).destroy();
      return withDeadline(ms, this.context.signal, expired, (signal) =>
        tunnel ? orAbort(tunnel().then(hangUp), signal) : direct(host, signal),
      );
    });
  }

  private async logIn(host: string): Promise<SshConnection> {
    const { spec, object, signal } = this.context;
    const { user = spec.cloud_init?.user, password, port, host_key } = this.settings;
    const pinned = object.notes.host_key;
    const expectedKey = host_key ? bareKey(host_key) : pinned;
    const hostKeys = (key: string) => {
      if (expectedKey === undefined || key === expectedKey) return;
      const source = host_key ? 'ssh.host_key' : 'the one at the first login';
      throw new GuestFailure(
        `the SSH host key of ${host} (${fingerprintOf(key)}) is not ${source} (${fingerprintOf(expectedKey)})`,
        'Another machine may have its address. If the guest has a new key, give that as ssh.host_key.',
      );
    };
    const dial = this.tunnelTo(host, port ?? 22);
    const target = { host, port, user, password, hostKeys, expectedKey, dial, timeoutMs: LOGIN_MS };
    return connectSsh({ ...target, ...(await this.credentials()) }, signal);
  }

  /** Tries once to log in, unless a login is already open. */
  async shell(): Promise<GuestShell> {
    if (!this.login || this.login.closed) {
      this.login = await this.atAnyAddress((host) => this.logIn(host));
      // Pinned only after a login: until cloud-init has run, sshd may still show a key that came with the image.
      const { hostKey } = this.login;
      if (this.context.object.notes.host_key !== hostKey) await this.context.note({ host_key: hostKey });
    }
    return sshShell(this.login);
  }

  close(): void {
    this.login?.close();
    this.bastion?.close();
  }
}
