import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { Duplex, type Readable } from 'node:stream';
import { OutputTail } from '../../model/output-tail.ts';
import { HostError, messageOf } from '../../util/errors.ts';

/** How long a program has to end by itself after SIGTERM. */
const KILL_AFTER_MS = 1000;

/** These programs have left vmctl's process group, so nothing else would end them if vmctl exits first. */
const running = new Set<() => void>();
process.on('exit', () => {
  for (const kill of running) kill();
});

/**
 * Returns a function that ends the program, with its whole process group. The group is spared if the program exits in
 * good order and nothing holds its stdout: what is left then may serve a shared SSH connection, which is meant to stay.
 */
function stopperOf(child: ChildProcessWithoutNullStreams): () => void {
  const kill = () => {
    if (!running.delete(kill)) return;
    child.stdout.destroy();
    try {
      if (child.pid) process.kill(-child.pid, 'SIGKILL');
    } catch {
      // The group has just ended.
    }
  };
  running.add(kill);
  void Promise.allSettled([once(child, 'exit'), once(child.stdout, 'close')]).then(() =>
    child.signalCode ? kill() : running.delete(kill),
  );
  return () => {
    for (const pipe of [child.stdin, child.stderr]) pipe.destroy();
    child.stdout.resume();
    child.kill();
    setTimeout(kill, KILL_AFTER_MS).unref();
  };
}

/** Uses a program's stdin and stdout as a connection. If the program fails, the error holds the end of its stderr. */
export function processStream(program: string, args: readonly string[]): Duplex {
  // A separate process group keeps the connection open after Ctrl-C, so that running steps can finish.
  const child = spawn(program, args, { stdio: 'pipe', detached: true });
  const stop = stopperOf(child);
  const stderr = collectStderr(child.stderr);
  const stream = new Duplex({
    read: () => void child.stdout.resume(),
    write: (chunk: Buffer, _, done) => void child.stdin.write(chunk, () => done()),
    destroy(error, done) {
      stop();
      done(error);
    },
  });
  child.stdin.on('error', () => {});
  child.stdout.on('data', (chunk: Buffer) => stream.destroyed || stream.push(chunk) || child.stdout.pause());
  child.stderr.on('data', (text: string) => stream.emit('stderr', text));
  child.stdout.on('end', () => stream.emit('stdoutEnd'));
  child.on('error', (error) => stream.destroy(error));
  child.on('close', (status) =>
    stream.destroy(status ? new Error(`${program}: ${stderr() || `exit ${status}`}`) : undefined),
  );
  return stream;
}

/** Collects a helper's stderr. The function returns its end, masked, and short enough for a message. */
export function collectStderr(stderr: Readable): () => string {
  const printed = new OutputTail();
  stderr.setEncoding('utf8').on('data', printed.add);
  return () => printed.all().slice(-2000).trim();
}

/** Runs a ProxyCommand as OpenSSH does, with the user's shell. The account of a service may have none. */
export function proxyStream(command: string): Duplex {
  const { SHELL } = process.env;
  return processStream(SHELL && !/(nologin|false)$/.test(SHELL) ? SHELL : '/bin/sh', ['-c', `exec ${command}`]);
}

/** What OpenSSH logs once the far end has accepted, with and without a shared connection. */
const FORWARD_OPEN = /channel \d+: open confirm|stdio_fwd: master session id/;

/**
 * Opens a TCP connection with `ssh -W`. The program starts whether or not anything listens there, so this waits until
 * its log, or the first data, shows that the connection is open.
 */
export async function forwardedStream(
  program: string,
  host: string,
  port: number,
  args: readonly string[],
  giveUp: AbortSignal,
): Promise<Duplex> {
  giveUp.throwIfAborted();
  // Not -vv, which the ssh for a jump host inherits. That one would log its own connection in the same words.
  const stream = processStream(program, ['-o', 'LogLevel=DEBUG2', '-W', `[${host}]:${port}`, ...args]);
  const settled = new AbortController();
  const { signal } = settled;
  giveUp.addEventListener('abort', () => stream.destroy(), { signal });
  let log = '';
  const logged = new Promise<void>((resolve) =>
    stream.on('stderr', (text: string) => {
      log = log.slice(-100) + text;
      if (FORWARD_OPEN.test(log)) resolve();
    }),
  );
  const closed = once(stream, 'close', { signal }).then(() => Promise.reject(new Error('it closed the connection')));
  try {
    await Promise.race([logged, once(stream, 'readable', { signal }), closed]);
    return stream.on('stdoutEnd', () => stream.push(null));
  } catch (error) {
    giveUp.throwIfAborted();
    const why = /open failed: (.*)/.exec(messageOf(error))?.[1] ?? messageOf(error).split('\n').at(-1);
    throw new HostError(`${program} cannot reach ${host}:${port}: ${why?.trim()}`, 'refused');
  } finally {
    settled.abort();
  }
}
