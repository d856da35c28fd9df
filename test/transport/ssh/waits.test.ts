/** Every SSH wait, against peers that stay silent, trickle or freeze. Each must end, and leave nothing open. */
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { setTimeout as pause } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { sshShell } from '../../../src/toolkit/machine/readiness/ssh-shell.ts';
import { Interrupted } from '../../../src/util/errors.ts';
import {
  eventually,
  hasOpenSsh,
  isRunning,
  key,
  listen,
  logIn,
  newHome,
  startFreezer,
  startScriptedServer,
  startSshd,
} from './support.ts';

type Home = ReturnType<typeof newHome>;

const TRUSTING = ['StrictHostKeyChecking no', 'UserKnownHostsFile /dev/null'];
const at = (port: number) => ({ host: 'hv', port, keyFile: key('user') });

function trickle(socket, text: string) {
  const timer = setInterval(() => socket.write(text), 5);
  socket.on('close', () => clearInterval(timer)).resume();
}

/** The clock runs as usual, and a test can move it on. */
function movableClock() {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval'], shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
}

/** A program that ignores SIGTERM and the end of its input, and leaves the work to a child that does too. */
function stubborn({ write, path }: Home, work = 'sleep 600') {
  const script = `#!/bin/sh\ntrap '' TERM HUP\nexec 3<&0\n${work} <&3 &\necho $$ $! >${path('part')}; mv ${path('part')} ${path('pids')}\nwait; exec sleep 600\n`;
  const pids = () => (existsSync(path('pids')) ? readFileSync(path('pids'), 'utf8').trim().split(' ') : []);
  return {
    program: write('stubborn', script, 0o755),
    isStuck: () => pids().length > 0,
    left: () => pids().filter(isRunning).length,
  };
}

const stuckAt = (peer, isStuck = () => peer.all.length > 0) => ({
  target: at(peer.port),
  isStuck,
  left: () => peer.open.size,
});

/** The name, what the timeout says that it waited for, and the set-up. */
const LOGINS: [string, string, (home: Home) => Promise<{ target; isStuck; left }>][] = [
  [
    'a server that accepts and stays silent',
    'the (connection|key exchange)',
    async () => stuckAt(await listen((socket) => socket.resume())),
  ],
  [
    'a server that trickles its banner',
    'the (connection|key exchange)',
    async () => stuckAt(await listen((socket) => trickle(socket, '.'))),
  ],
  [
    'a server that freezes in the key exchange',
    'the key exchange',
    async () => {
      const relay = await startFreezer((await startSshd()).port, 200);
      return stuckAt(relay, relay.isFrozen);
    },
  ],
  [
    'a server that never answers the login',
    'the login',
    async () => {
      const server = await startScriptedServer(undefined, () => undefined);
      return stuckAt(server, () => server.offers.length > 0);
    },
  ],
  [
    'an agent that stays silent',
    'the SSH agent',
    async (home) => {
      const [server, agent] = [await startSshd(), await listen((socket) => socket.resume(), home.path('agent'))];
      vi.stubEnv('SSH_AUTH_SOCK', home.path('agent'));
      return {
        ...stuckAt(agent),
        target: { host: 'hv', port: server.port },
        left: () => agent.open.size + server.open.size,
      };
    },
  ],
  [
    'a ProxyCommand that stays silent',
    'the key exchange',
    async (home) => {
      const proxy = stubborn(home);
      home.configure(`ProxyCommand ${proxy.program}`);
      return { ...proxy, target: at(22) };
    },
  ],
  [
    'a jump host that never opens the channel',
    'the jump host gate',
    async (home) => {
      let asked = false;
      const gate = await startScriptedServer((client) => client.on('tcpip', () => (asked = true)));
      home.configure(...TRUSTING, 'Host hv', `ProxyJump gate:${gate.port}`);
      return stuckAt(gate, () => asked);
    },
  ],
  [
    'a jump host that freezes once the channel is open',
    'the key exchange',
    async (home) => {
      const gate = await startFreezer((await startSshd()).port);
      const reached = vi.fn(() => gate.freeze());
      const behind = await listen((socket) => socket.once('data', reached));
      home.configure(...TRUSTING, `IdentityFile ${key('user')}`, 'Host hv', `ProxyJump gate:${gate.port}`);
      return { ...stuckAt(gate, () => reached.mock.calls.length > 0), target: at(behind.port) };
    },
  ],
];

describe.skipIf(!hasOpenSsh)('SSH waits', () => {
  describe.each(LOGINS)('%s', (_, stage, arrange) => {
    async function stuck() {
      movableClock();
      const home = newHome();
      home.configure(...TRUSTING);
      const { target, isStuck, left } = await arrange(home);
      const interrupt = new AbortController();
      const failure = logIn(target, interrupt.signal).catch((error) => error);
      while (!isStuck()) await pause(10);
      return { interrupt, failure, left };
    }

    test('times out', async () => {
      const { failure, left } = await stuck();
      vi.advanceTimersByTime(60_000);
      expect((await failure).message).toMatch(new RegExp(`timed out after 1m, waiting for ${stage}$`));
      vi.advanceTimersByTime(1000);
      await eventually(left).toBe(0);
    });

    test('ends at Ctrl-C', async () => {
      const { interrupt, failure, left } = await stuck();
      interrupt.abort(new Interrupted());
      expect(await failure).toBeInstanceOf(Interrupted);
      vi.advanceTimersByTime(1000);
      await eventually(left).toBe(0);
    });
  });

  test('ConnectTimeout shortens the wait for a server', async () => {
    newHome().configure('ConnectTimeout 1');
    await expect(logIn(at((await listen(() => {})).port))).rejects.toThrow('timed out after 1s');
  });

  test('a KnownHostsCommand that hangs is killed at Ctrl-C', async () => {
    const home = newHome();
    const command = stubborn(home, 'true');
    home.configure(`KnownHostsCommand ${command.program}`);
    const interrupt = new AbortController();
    const failure = logIn(at(22), interrupt.signal).catch((error) => error);
    await eventually(command.isStuck).toBe(true);
    interrupt.abort(new Interrupted());
    expect(await failure).toBeInstanceOf(Interrupted);
    await eventually(command.left).toBe(0);
  });

  async function* endless() {
    for (;;) yield Buffer.alloc(65_536);
  }
  const CALLS = {
    exec: (connection, signal) => sshShell(connection).exec({ argv: ['cat'], signal, output() {} }),
    upload: (connection, signal) =>
      sshShell(connection).upload({ to: '/nonexistent/x', mode: 0o600, bytes: 1, signal, open: endless }),
    forward: (connection, signal) => connection.forward('127.0.0.1', 1, signal),
    forwardSocket: (connection, signal) => connection.forwardSocket('/nonexistent', signal),
  };

  describe.each(Object.entries(CALLS))('%s', (_, call) => {
    test('ends at Ctrl-C when the server freezes in mid-reply, and close then waits for nothing', async () => {
      newHome().configure(...TRUSTING);
      const relay = await startFreezer((await startSshd()).port);
      const connection = await logIn(at(relay.port));
      relay.freeze(5);
      const interrupt = new AbortController();
      const failure = call(connection, interrupt.signal).catch((error) => error);
      await eventually(relay.isFrozen).toBe(true);
      interrupt.abort(new Interrupted());
      expect(await failure).toBeInstanceOf(Interrupted);
      connection.close();
      expect(connection.closed).toBe(true);
      await eventually(() => relay.open.size).toBe(0);
    });

    test('times out when the server is alive but never opens the channel', async () => {
      movableClock();
      newHome().configure(...TRUSTING);
      const ignore = (client) => ['session', 'tcpip', 'openssh.streamlocal'].map((event) => client.on(event, () => {}));
      const connection = await logIn(at((await startScriptedServer(ignore)).port));
      const failure = call(connection, new AbortController().signal).catch((error) => error);
      vi.advanceTimersByTime(60_000);
      expect((await failure).message).toMatch(/^asking .* timed out after 1m/);
    });
  });

  test.each(['exec', 'upload'])(
    'a running %s that trickles ends at Ctrl-C, or at the keepalives once it freezes',
    async (name) => {
      movableClock();
      newHome().configure(...TRUSTING);
      let started = 0;
      const serve = (client) =>
        client.on('session', (accept) =>
          accept().on('exec', (run) => {
            const channel = run();
            const timer = setInterval(() => channel.write('.'), 5);
            onTestFinished(() => clearInterval(timer));
            started++;
          }),
        );
      const relay = await startFreezer((await startScriptedServer(serve)).port);
      const connection = await logIn(at(relay.port));
      const interrupt = new AbortController();
      const [first, second] = [interrupt, new AbortController()].map(({ signal }) =>
        CALLS[name](connection, signal).catch((error) => error),
      );
      while (started < 2) await pause(10);
      await pause(50);
      interrupt.abort(new Interrupted());
      expect(await first).toBeInstanceOf(Interrupted);
      relay.freeze(5);
      while (!connection.closed) await vi.advanceTimersByTimeAsync(10_000);
      expect((await second).message).toMatch(/was lost during a command|cannot run a command/);
      await eventually(() => relay.open.size).toBe(0);
    },
  );

  test('closing a connection also ends its frozen jump host and the ProxyCommand of that', async () => {
    const home = newHome();
    const { port } = await startSshd();
    const gate = await startFreezer(port);
    const relay = `const s = require('net').connect(${gate.port}, '127.0.0.1'); process.stdin.pipe(s).pipe(process.stdout)`;
    const proxy = stubborn(home, `${process.execPath} -e "${relay}"`);
    home.configure(
      ...TRUSTING,
      `IdentityFile ${key('user')}`,
      'Host hv',
      'ProxyJump gate',
      'Host gate',
      `ProxyCommand ${proxy.program}`,
    );
    const connection = await logIn(at(port));
    const tunnel = await connection.forward('127.0.0.1', port, new AbortController().signal);
    expect(String((await once(tunnel, 'data'))[0])).toMatch(/^SSH-2.0/);
    expect(proxy.left()).toBe(2);
    gate.freeze();
    connection.close();
    await once(tunnel, 'close');
    await eventually(proxy.left).toBe(0);
  });
});
