import type { Duplex } from 'node:stream';
import type { Client, ClientChannel } from 'ssh2';
import { HostError, messageOf } from '../../util/errors.ts';

export interface CommandResult {
  /** -1 if a signal ended it. */
  readonly status: number;
  readonly stdout: string;
  readonly stderr: string;
}

const KEPT_CHARACTERS = 1 << 20;

/** Quotes any text as one word of a POSIX shell command. */
export function shellQuote(word: string): string {
  return /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

/** A logged-in SSH connection. */
export class SshConnection {
  closed = false;

  constructor(
    private readonly client: Client,
    readonly label: string,
    /** As in `ssh-ed25519 AAAA…`. */
    readonly hostKey: string,
  ) {
    client.on('close', () => {
      this.closed = true;
    });
  }

  private open(
    what: string,
    request: (done: (error: Error | undefined, channel: ClientChannel) => void) => unknown,
  ): Promise<ClientChannel> {
    return new Promise((resolve, reject) => {
      const fail = (error: unknown) =>
        reject(new HostError(`${this.label} cannot ${what}: ${messageOf(error)}`, 'refused'));
      try {
        request((error, channel) => (error ? fail(error) : resolve(channel)));
      } catch (error) {
        fail(error);
      }
    });
  }

  /** Opens a TCP connection from the SSH server to `host`. */
  forward(host: string, port: number): Promise<Duplex> {
    return this.open(`reach ${host}:${port}`, (done) => this.client.forwardOut('127.0.0.1', 0, host, port, done));
  }

  forwardSocket(path: string): Promise<Duplex> {
    return this.open(`open ${path}`, (done) => this.client.openssh_forwardOutStreamLocal(path, done));
  }

  /** `command` is run by a shell: build it with `shellQuote`. */
  spawn(command: string): Promise<ClientChannel> {
    return this.open('run a command', (done) => this.client.exec(command, done));
  }

  /** Runs a shell command and waits for it to exit. Only the tail of long output is kept. */
  async exec(
    command: string,
    { stdin, signal }: { stdin?: string | Buffer; signal: AbortSignal },
  ): Promise<CommandResult> {
    signal.throwIfAborted();
    const channel = await this.spawn(command);
    const output = { stdout: '', stderr: '' };
    for (const [name, stream] of [
      ['stdout', channel],
      ['stderr', channel.stderr],
    ] as const) {
      stream.setEncoding('utf8').on('data', (text: string) => {
        output[name] = (output[name] + text).slice(-KEPT_CHARACTERS);
      });
    }
    return new Promise((resolve, reject) => {
      let status: number | undefined;
      const abort = () => {
        channel.close();
        reject(signal.reason);
      };
      signal.addEventListener('abort', abort, { once: true });
      if (signal.aborted) abort();
      channel.on('error', () => {});
      channel.on('exit', (code: number | null) => {
        status = code ?? -1;
      });
      channel.on('close', (code?: number | null) => {
        signal.removeEventListener('abort', abort);
        status ??= code === null ? -1 : code;
        if (status === undefined)
          reject(new HostError(`the connection to ${this.label} was lost during a command`, 'unknown'));
        else resolve({ status, ...output });
      });
      channel.end(stdin);
    });
  }

  close(): void {
    this.client.end();
    this.client.destroy();
  }
}
