import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import type { Duplex } from 'node:stream';
import { redactOutput } from '../../../sdk/index.ts';
import { codeOf, HostError, messageOf } from '../../../util/errors.ts';
import { MiB } from '../../../util/units.ts';

export interface Launch {
  readonly words: readonly string[];
  readonly directory: string;
  readonly environment: Readonly<Record<string, string>>;
  readonly stdin: string | undefined;
  readonly signal: AbortSignal;
  /** Whether each stream may appear in progress lines and errors. */
  readonly shown: { readonly stdout: boolean; readonly stderr: boolean };
  onLine(line: string): void;
}

const MOST_KEPT = MiB;
const LINES_QUOTED = 20;
const GRACE_MS = 5000;
/** How long to read output after the command exits. A daemon that it started may hold the pipes open forever. */
const DRAIN_MS = 1000;

const LAUNCHER = 'vmctl-launch';
/**
 * This shell script starts a watcher in the command's process group, then execs the command without interpreting its
 * arguments. If vmctl dies, descriptor 3 closes with no line sent, and the watcher kills the group. Otherwise the next
 * apply would start the command while the first one still runs.
 */
const LAUNCH = `(trap '' HUP INT TERM; { read -r _ <&3 || kill -s KILL 0; } &) </dev/null >/dev/null 2>&1
exec "$@" 3<&-`;
const WHY_NOT_STARTED: Readonly<Record<number, string>> = {
  126: 'it is not executable',
  127: 'there is no such program',
};

/** Keeps the rest of the URL. With no VMCTL_STATE at all, a vmctl that the command runs would start a new local state. */
function withoutPassword(state: string): string {
  return state.replace(/^(\w+:\/\/[^/:@]*):[^/]*@/, '$1@').replace(/(?<=[?&])password=[^&]*&?/g, '');
}

function inherited(): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(([name]) => !/^VMCTL_((NEW_)?PASSPHRASE|VAR_)/.test(name));
  return Object.fromEntries(
    kept.map(([name, value = '']) => [name, name === 'VMCTL_STATE' ? withoutPassword(value) : value]),
  );
}

function cannotStart(program: string, why: string): HostError {
  const remedy = /\s/.test(program)
    ? 'No shell reads this. Give each word as an item of its own, as in [echo, hello].'
    : 'Check its spelling, that it is executable, and PATH.';
  return new HostError(`cannot run "${program}": ${why}`, 'refused', remedy);
}

function notSpawned(program: string, error: unknown): HostError {
  const remedy =
    codeOf(error) === 'E2BIG' ? 'Pass long text as stdin.' : 'Check "directory", and that there is a /bin/sh.';
  return new HostError(`cannot run "${program}": ${messageOf(error)}`, 'refused', remedy);
}

/** Runs a program, and returns its stdout. An abort, or the death of vmctl, ends it and all that it started. */
export function launch({ words, directory, environment, stdin, signal, shown, onLine }: Launch): Promise<string> {
  const [program = ''] = words;
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    let child: ChildProcessWithoutNullStreams;
    try {
      const env = { ...inherited(), ...environment };
      const stdio = Array<'pipe'>(4).fill('pipe');
      child = spawn('/bin/sh', ['-c', LAUNCH, LAUNCHER, ...words], { cwd: directory, env, stdio, detached: true });
    } catch (error) {
      return reject(notSpawned(program, error));
    }
    child.on('error', (error) => reject(notSpawned(program, error)));
    if (child.pid === undefined) return;
    const watcherPipe = (child.stdio[3] as Duplex).on('error', () => {});
    const printed = { stdout: '', stderr: '' };
    const timers: NodeJS.Timeout[] = [];
    const kill = (name: NodeJS.Signals) => {
      try {
        if (child.pid) process.kill(-child.pid, name);
      } catch {
        // The process group has already exited.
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
        // Report whole lines only, because half of a secret would not be masked.
        const end = printed[name].lastIndexOf('\n');
        const line = printed[name].slice(printed[name].lastIndexOf('\n', end - 1) + 1, end);
        if (shown[name] && text.includes('\n') && line) onLine(line);
      });
    }
    child.stdin.on('error', () => {}).end(stdin);
    child.on('exit', () => {
      // Dismiss the watcher, so that processes which the command left running on purpose survive.
      watcherPipe.end('\n');
      timers.push(setTimeout(() => child.stdio.map((pipe) => pipe?.destroy()), DRAIN_MS));
    });
    child.on('close', (status, killer) => {
      signal.removeEventListener('abort', stop);
      for (const timer of timers) clearTimeout(timer);
      if (status === 0) return resolve(printed.stdout);
      if (signal.aborted) {
        kill('SIGKILL');
        return reject(signal.reason);
      }
      const why = printed.stderr.startsWith(`${LAUNCHER}:`) && WHY_NOT_STARTED[status ?? 0];
      if (why) return reject(cannotStart(program, why));
      const said = (shown.stderr && printed.stderr.trim()) || (shown.stdout && printed.stdout.trim()) || '';
      const tail = redactOutput(said).split('\n').slice(-LINES_QUOTED).join('\n');
      const how = killer ? `was killed by ${killer}` : `exited with status ${status}`;
      reject(
        new HostError(`${program} ${how}${tail && `:\n${tail}`}`, 'refused', 'Mend the command, and apply again.'),
      );
    });
  });
}
