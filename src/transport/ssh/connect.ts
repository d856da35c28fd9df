import { connect } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Algorithms, AnyAuthMethod, Client } from 'ssh2';
import { HostError, messageOf, UserError } from '../../util/errors.ts';
import { formatDuration } from '../../util/units.ts';
import { orAbort, withDeadline } from '../../util/wait.ts';
import type { SshAddress } from './address.ts';
import { algorithmsFor } from './algorithms.ts';
import { HostConfig, type SshContext } from './config.ts';
import { SshConnection } from './connection.ts';
import type { Credentials, GivenCredentials } from './credentials.ts';
import { HostKeyCheck, type HostKeySettings } from './host-keys.ts';
import { keyText } from './known-hosts.ts';
import { proxyStream } from './process-stream.ts';

export interface SshTarget extends SshAddress, GivenCredentials, HostKeySettings {
  readonly jump?: SshTarget;
  /** Supplies the connection, such as a tunnel through a hypervisor. */
  readonly dial?: (signal: AbortSignal) => Promise<Duplex>;
}

/** Login was refused. A guest that is still booting may accept it later. */
export class SshLoginRefused extends HostError {}
/** No SSH server answered. */
export class SshUnreachable extends HostError {}

const MOST_JUMPS = 8;
const LOGIN_MS = 60_000;
const KEEPALIVE = { keepaliveInterval: 10_000, keepaliveCountMax: 6 };

/** The SSH config can make a dead link show sooner, but not later. */
function keepaliveOf(config: HostConfig): typeof KEEPALIVE {
  const keepaliveInterval = (config.number('ServerAliveInterval') ?? Infinity) * 1000;
  const keepaliveCountMax = config.number('ServerAliveCountMax') ?? 3;
  const isSooner = keepaliveInterval * keepaliveCountMax < KEEPALIVE.keepaliveInterval * KEEPALIVE.keepaliveCountMax;
  return isSooner ? { keepaliveInterval, keepaliveCountMax } : KEEPALIVE;
}

/** One attempt to log in. It owns the stream to the host until it has succeeded. */
class Login {
  private readonly label: string;
  /** What it is waiting for, for the message of a timeout. */
  private stage = 'the connection';
  private stream?: Duplex;
  private hostKey = '';
  private isOver = false;

  constructor(
    private readonly target: SshTarget,
    private readonly config: HostConfig,
    private readonly credentials: Credentials,
    private readonly client: Client,
    private readonly depth: number,
  ) {
    this.label = `${config.user}@${config.hostname}${config.port === 22 ? '' : `:${config.port}`}`;
  }

  private unreachable(why: string): SshUnreachable {
    const remedy = /no matching/.test(why)
      ? 'Check the algorithms in the SSH config. A provider with "ssh: system" has all those of OpenSSH.'
      : 'Check the address, and that sshd runs there.';
    return new SshUnreachable(`cannot reach ${this.label} by SSH: ${why}`, 'refused', remedy);
  }

  private explain(error: Error & { level?: string }): HostError {
    const isTooMany = /too many authentication failures/i.test(error.message);
    if (!isTooMany && error.level !== 'client-authentication') return this.unreachable(messageOf(error));
    const { skipped } = this.credentials;
    return new SshLoginRefused(
      `${this.label} ${isTooMany ? 'ended the SSH login after too many keys' : 'refused every SSH login'}${skipped.length > 0 ? ` (${skipped.join('; ')})` : ''}`,
      'refused',
      isTooMany
        ? 'Name the right key with IdentityFile in the SSH config, and set IdentitiesOnly.'
        : 'Authorise your key there. A key with a passphrase must be in the agent (ssh-add); certificates, hardware keys and Kerberos need the system ssh.',
    );
  }

  private within<T>(ms: number, parent: AbortSignal, job: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const expired = () => {
      const stage = this.credentials.isAskingAgent ? 'the SSH agent' : this.stage;
      return this.unreachable(`it timed out after ${formatDuration(ms)}, waiting for ${stage}`);
    };
    return withDeadline(ms, parent, expired, (signal) => orAbort(job(signal), signal));
  }

  /** Closing the stream also closes the connection to the jump host. */
  private async throughJump(jump: SshTarget, context: SshContext): Promise<Duplex> {
    if (this.depth >= MOST_JUMPS)
      throw new HostError(
        `the jump hosts of ${this.target.host} form a loop`,
        'refused',
        'Check ProxyJump in the SSH config.',
      );
    this.stage = `the jump host ${jump.host}`;
    const through = await connectSsh(jump, context, this.depth + 1);
    try {
      const stream = await through.forward(this.config.hostname, this.config.port, context.signal);
      return stream.on('close', () => through.close());
    } catch (error) {
      through.close();
      throw new SshUnreachable(messageOf(error), 'refused', 'Check the address, as the jump host sees it.');
    }
  }

  private async openStream(context: SshContext): Promise<Duplex> {
    const { target, config } = this;
    if (target.dial) return target.dial(context.signal);
    const jump =
      target.jump ??
      config.jumps().reduce<SshTarget | undefined>((before, address) => ({ ...address, jump: before }), undefined);
    if (jump) return this.throughJump(jump, context);
    const command = config.proxyCommand();
    if (command && config.isOn('ProxyUseFdpass'))
      throw new UserError(
        `the SSH config sets ProxyUseFdpass for ${target.host}, which the built-in client lacks`,
        'Set "ssh: system" on the provider, or use a ProxyCommand that relays the data.',
      );
    if (command) return proxyStream(command);
    if (config.text('BindInterface'))
      context.notice(`The built-in SSH client ignores BindInterface for ${target.host}. BindAddress works.`);
    const family = { inet: 4, inet6: 6 }[config.text('AddressFamily') ?? ''];
    // Without noDelay, each round trip waits 40 ms for a delayed acknowledgement.
    const options = { family, localAddress: config.text('BindAddress'), noDelay: true };
    return connect({ host: config.hostname, port: config.port, ...options });
  }

  /** Starts the protocol. The server is offered nothing until `trusted` resolves. */
  private start(sock: Duplex, algorithms: Algorithms, trusted: Promise<void>, fail: (error: unknown) => void): void {
    const methods = this.credentials.methods();
    const offerNext = async (next: (method: AnyAuthMethod) => void) => {
      await trusted;
      const { value = false } = await methods.next();
      // ssh2 takes false for "no more", although its type declarations do not.
      if (!this.isOver) next(value as AnyAuthMethod);
    };
    this.client
      // If the agent refuses to sign, ssh2 goes on to the next method.
      .on('error', (error) => error.level === 'agent' || fail(this.explain(error)))
      .on('close', () => fail(this.unreachable('the connection was closed')))
      .on('connect', () => {
        this.stage = 'the key exchange';
      })
      .connect({
        sock,
        username: this.config.user,
        algorithms,
        readyTimeout: 0,
        ...keepaliveOf(this.config),
        authHandler: (_left: unknown, _partial: unknown, next: (method: AnyAuthMethod) => void) =>
          void offerNext(next).catch(fail),
        // The first key is judged after the handshake, once the server has proved that it holds it. Later key
        // exchanges must show the same one.
        hostVerifier: (blob: Buffer) => {
          this.hostKey ||= keyText(blob);
          return this.hostKey === keyText(blob);
        },
      });
  }

  private async logIn(context: SshContext, connectMs: number, fail: (error: unknown) => void): Promise<SshConnection> {
    const { client } = this;
    const check = new HostKeyCheck(this.target, this.config, context);
    const algorithms = algorithmsFor(this.config, await check.expectedKeys(), context);
    const handshake = new Promise((resolve) => client.once('handshake', resolve));
    const ready = new Promise<void>((resolve) => client.once('ready', resolve));
    const trusted = handshake.then(() => check.verify(this.hostKey));
    trusted.catch(fail);
    const stream = await this.within(connectMs, context.signal, async (signal) => {
      signal.throwIfAborted();
      const opened = await this.openStream({ ...context, signal });
      this.stream = opened.on('error', () => {});
      if (this.isOver) opened.destroy();
      else this.start(opened, algorithms, trusted, fail);
      await handshake;
      return opened;
    });
    this.stage = 'the login';
    // A server could announce success unasked, so `ready` alone does not show that its key was checked.
    await Promise.all([trusted, ready]);
    return new SshConnection(client, stream, this.label, this.hostKey);
  }

  async run({ signal: parent, notice }: SshContext): Promise<SshConnection> {
    const connectMs = (this.config.number('ConnectTimeout') ?? LOGIN_MS / 1000) * 1000;
    const ended = new AbortController();
    const fail = (error: unknown) => ended.abort(error);
    const interrupt = () => fail(parent.reason);
    parent.throwIfAborted();
    parent.addEventListener('abort', interrupt);
    try {
      return await this.within(Math.max(LOGIN_MS, connectMs), ended.signal, (signal) =>
        this.logIn({ signal, notice }, connectMs, fail),
      );
    } catch (error) {
      this.stream?.destroy();
      throw error;
    } finally {
      this.isOver = true;
      this.credentials.close();
      parent.removeEventListener('abort', interrupt);
    }
  }
}

/** Logs in as OpenSSH would, with the user's config, keys, agent, jump hosts and known_hosts. It never prompts. */
export async function connectSsh(target: SshTarget, context: SshContext, depth = 0): Promise<SshConnection> {
  const [config, { default: ssh2 }, { Credentials }] = await Promise.all([
    HostConfig.read(target, context),
    import('ssh2'),
    import('./credentials.ts'),
  ]);
  return new Login(target, config, new Credentials(target, config), new ssh2.Client(), depth).run(context);
}
