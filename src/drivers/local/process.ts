import { spawn } from 'node:child_process';
import { codeOf, HostError } from '../../support/errors.ts';
import { MiB } from '../../support/units.ts';

export interface Launch {
  readonly words: readonly string[];
  readonly directory: string;
  readonly environment: Readonly<Record<string, string>>;
  readonly stdin: string | undefined;
  readonly signal: AbortSignal;
  onLine(line: string): void;
}

const MOST_KEPT = MiB;
const LINES_QUOTED = 20;
const GRACE_MS = 5000;
/** A daemon that the command started may hold its pipes open for good. */
const DRAIN_MS = 1000;

function inherited(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^VMCTL_(PASSPHRASE|VAR_)/.test(name)));
}

function cannotStart(program: string, error: unknown): HostError {
  const why = codeOf(error) === 'ENOENT' ? 'there is no such program' : (codeOf(error) ?? 'it was refused');
  const remedy = /\s/.test(program)
    ? 'No shell reads this. Give each word as an item of its own, as in [echo, hello].'
    : 'Check its spelling, that it is executable, and PATH.';
  return new HostError(`cannot run "${program}": ${why}`, 'refused', remedy);
}

/** Runs a program, with no shell, and gives what it printed. An abort ends it and all that it started. */
export function launch({ words, directory, environment, stdin, signal, onLine }: Launch): Promise<string> {
  const [program = '', ...args] = words;
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const child = spawn(program, args, { cwd: directory, env: { ...inherited(), ...environment }, detached: true });
    const printed = { stdout: '', stderr: '' };
    const timers: NodeJS.Timeout[] = [];
    const kill = (name: NodeJS.Signals) => {
      try {
        if (child.pid) process.kill(-child.pid, name);
      } catch {
        // It has ended by itself.
      }
    };
    const stop = () => {
      kill('SIGTERM');
      timers.push(setTimeout(kill, GRACE_MS, 'SIGKILL'));
    };
    signal.addEventListener('abort', stop, { once: true });

    for (const name of ['stdout', 'stderr'] as const) {
      child[name].setEncoding('utf8').on('data', (text: string) => {
        printed[name] = (printed[name] + text).slice(-MOST_KEPT);
        // Whole lines only: half a secret would escape its mask.
        const end = printed[name].lastIndexOf('\n');
        const line = printed[name].slice(printed[name].lastIndexOf('\n', end - 1) + 1, end);
        if (text.includes('\n') && line) onLine(line);
      });
    }
    child.stdin.on('error', () => {}).end(stdin);
    child.on('error', (error) => reject(cannotStart(program, error)));
    child.on('exit', () =>
      timers.push(setTimeout(() => [child.stdout, child.stderr].map((pipe) => pipe.destroy()), DRAIN_MS)),
    );
    child.on('close', (status, killer) => {
      signal.removeEventListener('abort', stop);
      for (const timer of timers) clearTimeout(timer);
      if (status === 0) return resolve(printed.stdout);
      if (signal.aborted) {
        kill('SIGKILL');
        return reject(signal.reason);
      }
      const tail = (printed.stderr.trim() || printed.stdout.trim()).split('\n').slice(-LINES_QUOTED).join('\n');
      const how = killer ? `was killed by ${killer}` : `exited with status ${status}`;
      reject(
        new HostError(`${program} ${how}${tail && `:\n${tail}`}`, 'refused', 'Mend the command, and apply again.'),
      );
    });
  });
}
