import { spawn } from 'node:child_process';
import { Duplex } from 'node:stream';

/** A program's input and output as a connection. If it fails, the error holds its last words. */
export function processStream(program: string, args: readonly string[]): Duplex {
  // In a group of its own, so that Ctrl-C leaves it up while the running steps are recorded.
  const child = spawn(program, args, { stdio: 'pipe', detached: true });
  let complaints = '';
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
    complaints = (complaints + chunk).slice(-2000);
  });
  child.on('error', (error) => stream.destroy(error));
  child.on('close', (status) =>
    stream.destroy(status ? new Error(`${program}: ${complaints.trim() || `exit ${status}`}`) : undefined),
  );
  return stream;
}
