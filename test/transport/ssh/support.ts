/** Local SSH peers: the real sshd, and servers that stall. */
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer, type Socket } from 'node:net';
import { tmpdir, userInfo } from 'node:os';
import { dirname, join } from 'node:path';
import ssh2 from 'ssh2';
import { afterAll, expect, onTestFinished, vi } from 'vitest';
import { connectSsh } from '../../../src/transport/ssh/connect.ts';

export const hasOpenSsh = existsSync('/usr/sbin/sshd') && existsSync('/usr/bin/ssh');
export const USER = userInfo().username;

const keys = mkdtempSync(join(tmpdir(), 'vmctl-keys-'));
afterAll(() => rmSync(keys, { recursive: true, force: true }));

/** The path of a key pair, which is made on first use. */
export function key(name: string, ...options: string[]): string {
  const path = join(keys, name);
  if (!existsSync(path)) execFileSync('/usr/bin/ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', ...options, '-f', path]);
  return path;
}
export const publicKey = (name: string) =>
  readFileSync(`${key(name)}.pub`, 'utf8')
    .split(' ')
    .slice(0, 2)
    .join(' ');

/** A home folder for the current test, with no agent. */
export function newHome() {
  const home = mkdtempSync(join(tmpdir(), 'vmctl-home-'));
  vi.stubEnv('HOME', home).stubEnv('SSH_AUTH_SOCK', undefined);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    rmSync(home, { recursive: true, force: true });
  });
  const path = (name: string) => join(home, '.ssh', name);
  const write = (name: string, text: string | Buffer, mode = 0o600) => {
    mkdirSync(dirname(path(name)), { recursive: true });
    writeFileSync(path(name), text, { mode });
    return path(name);
  };
  /** OpenSSH does not go by HOME, so the defaults that would lead to the real user's files are replaced. */
  const configure = (...lines: string[]) => {
    const defaults = [`UserKnownHostsFile ${path('known_hosts')}`, 'GlobalKnownHostsFile none', 'IdentityFile none'];
    write('config', [...lines, 'Host *', 'HostName 127.0.0.1', ...defaults, ''].join('\n'));
  };
  configure();
  return { path, write, configure };
}

/** Listens on a loopback port or a path, for the current test. `open` has the connections that the client has not ended. */
export async function listen(accept: (socket: Socket) => void, path?: string) {
  const open = new Set<Socket>();
  const all: Socket[] = [];
  // It never hangs up by itself, like a host that has frozen.
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    all.push(socket);
    open.add(socket);
    for (const event of ['end', 'error']) socket.on(event, () => open.delete(socket));
    accept(socket.setNoDelay(true));
  });
  await once(path ? server.listen(path) : server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of all) socket.destroy();
  });
  return { port: server.address().port, open, all };
}

/** The real sshd, with the host key "host". It lets the key "user" in. */
export function startSshd(...options: string[]) {
  if (process.getuid?.() === 0) mkdirSync('/run/sshd', { recursive: true });
  const all = [...options, `HostKey=${key('host')}`, `AuthorizedKeysFile=${key('user')}.pub`, 'StrictModes=no'];
  const flags = [...all, 'AuthenticationMethods=publickey', 'KexAlgorithms=curve25519-sha256'].map((one) => `-o${one}`);
  return listen((socket) => {
    const child = spawn('/usr/sbin/sshd', ['-i', '-e', '-f', '/dev/null', ...flags], {
      stdio: ['pipe', 'pipe', 'ignore'],
    });
    socket.pipe(child.stdin.on('error', () => {}));
    child.stdout.pipe(socket.on('close', () => child.kill()));
  });
}

/** A server with the host key "host", which lists the keys that it is offered. `serve` takes each client. */
export async function startScriptedServer(
  serve = (_client) => {},
  accepts = (_offer: string): boolean | undefined => true,
) {
  const offers: string[] = [];
  const server = new ssh2.Server({ hostKeys: [readFileSync(key('host'))] }, (client) => {
    client.on('error', () => {});
    client.on('authentication', (attempt) => {
      const offer =
        attempt.method === 'publickey' ? `${attempt.key.algo} ${attempt.key.data.toString('base64')}` : attempt.method;
      if (!attempt.signature) offers.push(offer);
      const verdict = accepts(offer);
      if (verdict !== undefined) verdict ? attempt.accept() : attempt.reject();
    });
    serve(client);
  });
  return { ...(await listen((socket) => server.injectSocket(socket))), offers };
}

/** Leads to `port`. After `freeze(n)`, it passes n more bytes of the replies, and then none. */
export async function startFreezer(port: number, allowance = Infinity) {
  const relay = await listen((socket) => {
    const upstream = connect({ port, host: '127.0.0.1', noDelay: true }).on('error', () => {});
    socket.on('close', () => upstream.destroy()).on('data', (chunk) => upstream.write(chunk));
    upstream.on('data', (chunk) => {
      socket.write(chunk.subarray(0, Math.max(0, allowance)));
      allowance -= chunk.length;
    });
  });
  const freeze = (bytes = 0) => {
    allowance = bytes;
  };
  return { ...relay, freeze, isFrozen: () => allowance < 0 };
}

export async function startAgent(socket: string, ...keyFiles: string[]) {
  const agent = spawn('/usr/bin/ssh-agent', ['-D', '-a', socket], { stdio: ['ignore', 'pipe', 'ignore'] });
  onTestFinished(() => void agent.kill());
  await once(agent.stdout, 'data');
  execFileSync('/usr/bin/ssh-add', ['-q', ...keyFiles], { env: { SSH_AUTH_SOCK: socket } });
  return socket;
}

/** Logs in for the current test. */
export async function logIn(target, signal = new AbortController().signal, notice = (_: string) => {}) {
  const connection = await connectSsh(target, { signal, notice });
  onTestFinished(() => connection.close());
  return connection;
}

export const eventually = (read: () => unknown) => expect.poll(read, { timeout: 30_000, interval: 10 });

/** A process that nobody has waited for yet counts as ended. */
export function isRunning(pid: number | string): boolean {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${Number(pid)}/stat`, 'utf8'));
  } catch {
    return false;
  }
}
