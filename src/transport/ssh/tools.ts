import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { redact } from '../../model/redaction.ts';
import { codeOf, messageOf } from '../../util/errors.ts';
import { MiB } from '../../util/units.ts';
import { TimedOut, withDeadline } from '../../util/wait.ts';

const ANSWER_MS = 30_000;

export interface ToolResult {
  readonly succeeded: boolean;
  readonly stdout: string;
  /** Its stderr, masked, or else why it failed. */
  readonly complaint: string;
}

/** Runs a local program that answers a question, such as `ssh -G`. Returns undefined if it is not installed. */
export function askTool(
  program: string,
  args: readonly string[],
  parent: AbortSignal,
): Promise<ToolResult | undefined> {
  const expired = () => new TimedOut(program, ANSWER_MS, 'Check the commands in the SSH config.');
  const ask = (signal: AbortSignal) =>
    new Promise<ToolResult | undefined>((resolve, reject) => {
      const child = execFile(program, args, { signal, maxBuffer: 64 * MiB }, (error, stdout, stderr) => {
        // The signal has sent SIGTERM, which a script may ignore.
        child.kill('SIGKILL');
        if (signal.aborted) reject(signal.reason);
        else if (codeOf(error) === 'ENOENT') resolve(undefined);
        else resolve({ succeeded: !error, stdout, complaint: redact(stderr || messageOf(error ?? '')).trim() });
      });
      child.stdin?.end();
    });
  return withDeadline(ANSWER_MS, parent, expired, ask);
}

/** OpenSSH skips a key file or a known_hosts file that it cannot read. */
export function readIfReadable(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return undefined;
  }
}

/** Translates OpenSSH's wildcards, `*` and `?`, into the source of a regular expression. */
export function wildcardSource(pattern: string): string {
  return pattern
    .replace(/[^\w*?]/g, '\\$&')
    .replace(/\*+/g, '.*')
    .replaceAll('?', '.');
}

/** Splits the value of an option into words, with OpenSSH's quotes. */
export function wordsOf(text: string): string[] {
  const words = text.match(/(?:"[^"]*"|'[^']*'|\\ |\S)+/g) ?? [];
  return words.map((word) => word.replace(/"([^"]*)"|'([^']*)'|\\( )/g, '$1$2$3'));
}
