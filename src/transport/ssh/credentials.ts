/** Chooses what one login offers to the server, and in which order. */
import { existsSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import ssh2, { type AnyAuthMethod, type GetStreamCallback, type IdentityCallback, type ParsedKey } from 'ssh2';
import { mayOffer } from './algorithms.ts';
import type { HostConfig } from './config.ts';
import { readIfReadable } from './tools.ts';

export interface GivenCredentials {
  /** The text of a private key. What is given here is tried before the user's own keys and agent. */
  readonly privateKey?: string;
  readonly keyFile?: string;
  readonly password?: string;
  /** Offers nothing of the user's own. */
  readonly onlyGiven?: boolean;
}

/** Ways to log in that only the ssh program has. */
const UNSUPPORTED = ['CertificateFile', 'PKCS11Provider'];

/** ssh2 gives no way to close the sockets of its own agent client, so a silent agent would keep them open. */
class Agent extends ssh2.OpenSSHAgent {
  constructor(
    private readonly path: string,
    private readonly sockets: Set<Socket>,
    /** Hides the agent's other keys from ssh2, which would offer them all. */
    private readonly onlyKey?: ParsedKey,
  ) {
    super(path);
  }

  override getStream(done: GetStreamCallback): void {
    const socket = connect(this.path, () =>
      done(
        null,
        socket.off('error', done).on('error', () => {}),
      ),
    );
    this.sockets.add(socket);
    socket.once('error', done).on('close', () => this.sockets.delete(socket));
  }

  override getIdentities(done: IdentityCallback<ParsedKey>): void {
    if (this.onlyKey) done(null, [this.onlyKey]);
    else super.getIdentities(done);
  }
}

function parseKey(text: string | undefined): ParsedKey | undefined {
  const key = text ? ssh2.utils.parseKey(text) : undefined;
  return key instanceof Error ? undefined : key;
}

/** Whether a key file stands for this key. Even a locked file in OpenSSH's format holds its public half in the clear. */
function standsFor(path: string, key: ParsedKey): boolean {
  const blob = key.getPublicSSH();
  return [path, `${path}.pub`].some((file) => {
    const text = readIfReadable(file) ?? '';
    const body = Buffer.from(text.replace(/-----.*-----/g, ''), 'base64');
    return text.includes(blob.toString('base64')) || body.includes(blob);
  });
}

export class Credentials {
  /** What the SSH config names but could not be offered, for the message of a refused login. */
  readonly skipped: string[] = [];
  private readonly agentSockets = new Set<Socket>();
  private readonly offered = new Set<string>();
  private heldByAgent?: Promise<ParsedKey[]>;

  constructor(
    private readonly given: GivenCredentials,
    private readonly config: HostConfig,
  ) {}

  get isAskingAgent(): boolean {
    return this.agentSockets.size > 0;
  }

  /** The agent is asked only once it is needed, so one that hangs does not hold up a key in a file. */
  private agentKeys(): Promise<ParsedKey[]> {
    const path = this.config.agentSocket();
    this.heldByAgent ??= new Promise((resolve) => {
      if (!path) return resolve([]);
      new Agent(path, this.agentSockets).getIdentities((error, keys = []) => {
        if (error) this.skipped.push(`the agent at ${path} does not answer`);
        resolve(keys as ParsedKey[]);
      });
    });
    return this.heldByAgent;
  }

  /** Each key is offered once, because a server allows few tries: six by default. */
  private *offer(key: ParsedKey): Generator<AnyAuthMethod> {
    const id = key.getPublicSSH().toString('base64');
    if (this.offered.has(id)) return;
    this.offered.add(id);
    const username = this.config.user;
    if (!mayOffer(this.config, key.type))
      this.skipped.push(`PubkeyAcceptedAlgorithms forbids a key of type ${key.type}`);
    else if (key.isPrivateKey()) yield { type: 'publickey', username, key };
    else yield { type: 'agent', username, agent: new Agent(this.config.agentSocket() ?? '', this.agentSockets, key) };
  }

  private async *fromFile(path: string): AsyncGenerator<AnyAuthMethod> {
    if (existsSync(`${path}-cert.pub`)) this.skipped.push(`${path}-cert.pub is a certificate`);
    if (!existsSync(path) && !existsSync(`${path}.pub`)) return;
    const own = parseKey(readIfReadable(path));
    const key = own?.isPrivateKey() ? own : (await this.agentKeys()).find((held) => standsFor(path, held));
    if (key) yield* this.offer(key);
    else this.skipped.push(`${path} is no private key that vmctl can read, and the agent does not have it`);
  }

  async *methods(): AsyncGenerator<AnyAuthMethod, void> {
    const { config } = this;
    const { privateKey, keyFile, password, onlyGiven } = this.given;
    const givenKey = parseKey(privateKey);
    if (givenKey) yield* this.offer(givenKey);
    if (keyFile && !existsSync(keyFile)) this.skipped.push(`${keyFile} does not exist`);
    if (keyFile) yield* this.fromFile(keyFile);
    if (password) yield { type: 'password', username: config.user, password };
    if (onlyGiven) return;
    for (const option of UNSUPPORTED) if (config.text(option)) this.skipped.push(`${option} needs the ssh program`);
    if (
      config.isOff('PubkeyAuthentication') ||
      config.text('PreferredAuthentications')?.includes('publickey') === false
    ) {
      this.skipped.push('the SSH config turns public keys off');
    } else {
      for (const path of config.identityFiles()) yield* this.fromFile(path);
      if (!config.isOn('IdentitiesOnly')) for (const key of await this.agentKeys()) yield* this.offer(key);
      else if (config.agentSocket()) this.skipped.push("IdentitiesOnly rules out the agent's other keys");
    }
    // Some servers know their clients by the network that they come from, and ask for nothing.
    if (this.offered.size === 0 && !password) yield { type: 'none', username: config.user };
  }

  close(): void {
    for (const socket of this.agentSockets) socket.destroy();
  }
}
