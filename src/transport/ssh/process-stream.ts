import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Duplex } from 'node:stream';
import { HostError, messageOf } from '../../util/errors.ts';

/** Uses a program's stdin and stdout as a connection. If the program fails, the error holds the end of its stderr. */
export function processStream(program: string, args: readonly string[]): Duplex {
  // A separate process group keeps the connection open after Ctrl-C, so that running steps can finish.
  const child = spawn(program, args, { stdio: 'pipe', detached: true });
  let stderr = '';
  const stream = new Duplex({
    read: () => void child.stdout.resume(),
    write: (chunk: Buffer, _, done) => void child.stdin.write(chunk, () => done()),
    destroy(error, done) {
      child.stdin.destroy();
      child.kill();
      done(error);
    },
  });
  child.stdin.on('error', () => {});
  child.stdout.on('data', (chunk: Buffer) => stream.push(chunk) || child.stdout.pause());
  child.stderr.on('data', (chunk: Buffer) => {
    stream.emit('stderr', stderr + chunk);
    stderr = (stderr + chunk).slice(-2000);
  });
  child.stdout.on('end', () => stream.emit('stdoutEnd'));
  child.on('error', (error) => stream.destroy(error));
  child.on('close', (status) =>
    stream.destroy(status ? new Error(`${program}: ${stderr.trim() || `exit ${status}`}`) : undefined),
  );
  return stream;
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
  const logged = new Promise((resolve) => stream.on('stderr', (log: string) => FORWARD_OPEN.test(log) && resolve(log)));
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
