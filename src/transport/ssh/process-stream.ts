import { spawn } from 'node:child_process';
import { Duplex } from 'node:stream';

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
    stderr = (stderr + chunk).slice(-2000);
  });
  child.on('error', (error) => stream.destroy(error));
  child.on('close', (status) =>
    stream.destroy(status ? new Error(`${program}: ${stderr.trim() || `exit ${status}`}`) : undefined),
  );
  return stream;
}
