import { readFileSync } from 'node:fs';
import type { Duplex } from 'node:stream';
import type { AnyAuthMethod, ServerHostKeyAlgorithm } from 'ssh2';
import { HostError, messageOf } from '../../util/errors.ts';
import { configFor, type HostConfig, type SshAddress } from './config.ts';
import { SshConnection } from './connection.ts';
import { KnownHost, keyText } from './known-hosts.ts';
import { processStream } from './process-stream.ts';

export interface SshTarget extends SshAddress {
  /** The text of a private key. It is tried before the user's own keys and agent. */
  readonly privateKey?: string;
  readonly keyFile?: string;
  readonly password?: string;
  /** Used instead of the user's known_hosts files. */
  readonly knownHostsFile?: string;
  /** How to verify the host key. The default follows the SSH config and known_hosts. A function throws to refuse. */
  readonly hostKeys?: 'known' | 'accept-new' | 'ignore' | ((key: string) => void);
  /** The key that a `hostKeys` function expects, so that the server is asked for one of that type. */
  readonly expectedKey?: string;
  readonly jump?: SshTarget;
  /** Supplies the connection, such as a tunnel through a hypervisor. */
  readonly dial?: () => Promise<Duplex>;
  readonly timeoutMs?: number;
}

/** Login was refused. A guest that is still booting may accept it later. */
export class SshLoginRefused extends HostError {}
/** No SSH server answered. */
export class SshUnreachable extends HostError {}

const MOST_JUMPS = 8;
const KEY_ALGORITHMS: readonly ServerHostKeyAlgorithm[] = [
  'ssh-ed25519',
  'ecdsa-sha2-nistp256',
  'ecdsa-sha2-nistp384',
  'ecdsa-sha2-nistp521',
  'rsa-sha2-512',
  'rsa-sha2-256',
];

type Ssh2 = typeof import('ssh2');

function loginsFor(
  { utils }: Ssh2,
  target: SshTarget,
  { user: username, identityFiles, agent }: HostConfig,
): AnyAuthMethod[] {
  const usable = (key: string | undefined): AnyAuthMethod[] =>
    key && !(utils.parseKey(key) instanceof Error) ? [{ type: 'publickey', username, key }] : [];
  const fromFile = (path: string | undefined) => {
    try {
      return path ? usable(readFileSync(path, 'utf8')) : [];
    } catch {
      return [];
    }
  };
  return [
    ...usable(target.privateKey),
    ...fromFile(target.keyFile),
    ...(target.password ? [{ type: 'password', username, password: target.password } as const] : []),
    ...identityFiles.flatMap(fromFile),
    ...(agent ? [{ type: 'agent', username, agent } as const] : []),
  ];
}

function preferring(keys: readonly string[]): ServerHostKeyAlgorithm[] {
  const isKnown = (algorithm: string) =>
    keys.some((key) => key.startsWith(`${algorithm.replace(/^rsa-.*/, 'ssh-rsa')} `));
  return [...KEY_ALGORITHMS.filter(isKnown), ...KEY_ALGORITHMS.filter((algorithm) => !isKnown(algorithm))];
}

/**
 * Opens the stream to the host through `dial`, a jump host or a ProxyCommand. Returns undefined for plain TCP.
 * Closing the stream also closes the connection to the jump host.
 */
async function route(
  target: SshTarget,
  config: HostConfig,
  signal: AbortSignal,
  depth: number,
): Promise<Duplex | undefined> {
  if (target.dial) return target.dial();
  const jump =
    target.jump ??
    config.jumps.reduce<SshTarget | undefined>((before, address) => ({ ...address, jump: before }), undefined);
  if (!jump) return config.proxyCommand ? processStream('sh', ['-c', `exec ${config.proxyCommand}`]) : undefined;
  if (depth >= MOST_JUMPS)
    throw new HostError(
      `the jump hosts of ${target.host} form a loop`,
      'refused',
      'Check ProxyJump in the SSH config.',
    );
  const through = await connectSsh(jump, signal, depth + 1);
  try {
    return (await through.forward(config.hostname, config.port)).on('close', () => through.close());
  } catch (error) {
    through.close();
    throw new SshUnreachable(messageOf(error), 'refused', 'Check the address, as the jump host sees it.');
  }
}

/** Logs in as OpenSSH would, with the user's config, keys, agent, jump hosts and known_hosts. It never prompts. */
export async function connectSsh(target: SshTarget, signal: AbortSignal, depth = 0): Promise<SshConnection> {
  const [{ default: ssh2 }, config] = await Promise.all([import('ssh2'), configFor(target)]);
  const { hostname, port, user, hostKeyAlias } = config;
  const label = `${user}@${hostname}${port === 22 ? '' : `:${port}`}`;
  const known = new KnownHost(
    hostKeyAlias ?? hostname,
    hostKeyAlias ? 22 : port,
    target.knownHostsFile ? [target.knownHostsFile] : config.knownHostsFiles,
  );
  const { hostKeys = config.acceptNewKeys ? 'accept-new' : 'known' } = target;
  const sock = await route(target, config, signal, depth);
  const client = new ssh2.Client();

  return new Promise((resolve, reject) => {
    let hostKey = '';
    const fail = (error: unknown) => {
      signal.removeEventListener('abort', abort);
      reject(error);
      client.destroy();
      sock?.destroy();
    };
    const abort = () => fail(signal.reason);
    const unreachable = (why: string) =>
      new SshUnreachable(
        `cannot reach ${label} by SSH: ${why}`,
        'refused',
        'Check the address, and that sshd runs there.',
      );
    if (signal.aborted) return abort();
    signal.addEventListener('abort', abort, { once: true });

    client.on('error', (error) => {
      // If the agent does not answer, ssh2 goes on to the other login methods.
      if (error.level === 'agent') return;
      if (error.level !== 'client-authentication') return fail(unreachable(error.message));
      const remedy =
        'Authorise your key there. A key with a passphrase must be in the agent (ssh-add); certificates and hardware keys need the system ssh.';
      fail(new SshLoginRefused(`${label} refused every SSH login`, 'refused', remedy));
    });
    client.on('close', () => fail(unreachable('the connection was closed')));
    client.on('ready', () => {
      signal.removeEventListener('abort', abort);
      // Without this, each round trip waits 40 ms for a delayed acknowledgement.
      client.setNoDelay(true);
      resolve(new SshConnection(client, label, hostKey));
    });
    client.connect({
      host: hostname,
      port,
      username: user,
      sock,
      authHandler: loginsFor(ssh2, target, config),
      algorithms: { serverHostKey: preferring(target.expectedKey ? [target.expectedKey] : known.keys()) },
      readyTimeout: target.timeoutMs ?? 60_000,
      keepaliveInterval: 10_000,
      keepaliveCountMax: 6,
      hostVerifier: (blob: Buffer) => {
        try {
          hostKey = keyText(blob);
          if (typeof hostKeys === 'function') hostKeys(hostKey);
          else if (hostKeys !== 'ignore') known.verify(hostKey, hostKeys === 'accept-new');
          return true;
        } catch (error) {
          reject(error);
          return false;
        }
      },
    });
  });
}
