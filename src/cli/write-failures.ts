import { writeFileSync } from 'node:fs';
import { Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { codeOf, messageOf } from '../util/errors.ts';

const FAILED = 1;
/** With --detailed-exitcode, 2 also reports success. */
const SUCCESSFUL = [0, 2];

/**
 * Makes the process fail if some of its output is lost, as on a full disk. The command still runs to its end, because
 * stopping would leave an apply half done. A closed pipe is no failure: its reader has all that it wanted.
 */
export function watchForWriteFailures(): void {
  let failure: string | undefined;
  const watch = (stream: Writable, descriptor: number, name: string) => {
    const record = (error: unknown) => {
      if (codeOf(error) !== 'EPIPE') failure ??= `${name} is incomplete: ${messageOf(error)}`;
    };
    stream.on('error', record);
    if (stream instanceof Socket) return;
    // Node's stream for a file ignores a short write, which is what a disk gives as it fills up.
    stream._write = (chunk: Buffer, _encoding, done) => {
      try {
        writeFileSync(descriptor, chunk);
      } catch (error) {
        record(error);
      }
      done();
    };
  };
  watch(process.stdout, 1, 'standard output');
  watch(process.stderr, 2, 'standard error');
  process.on('exit', (status) => {
    if (failure === undefined) return;
    process.stderr.write(`error: ${failure}\n  The command was not stopped by this. Check where the output goes.\n`);
    if (SUCCESSFUL.includes(status)) process.exitCode = FAILED;
  });
}
