/** What a manifest may ask for beyond files: the output of a variable's command, and the outputs of another stack. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import {
  decodeText,
  diskFiles,
  type ProjectFiles,
  type StackReference,
  type VariableCommand,
} from '../manifest/project-files.ts';
import type { BackedStore } from '../state/backed-store.ts';
import { isSharedDatabase } from '../state/open.ts';
import { codeOf, UserError } from '../util/errors.ts';
import { formatDuration, MiB } from '../util/units.ts';
import type { Invocation } from './invocation.ts';
import { projectOf, withStore } from './state-access.ts';

const LAST_LINES = 5;

type Failure = { code?: unknown; signal?: string; killed?: boolean; stderr?: Buffer };

function explain({ name, argv: [program], timeoutMs }: VariableCommand, error: Failure): UserError {
  const subject = `the command of variable "${name}"`;
  const instead = `To do without it, set VMCTL_VAR_${name}.`;
  const said = String(error.stderr ?? '')
    .trim()
    .split('\n')
    .slice(-LAST_LINES)
    .join('\n')
    .slice(-2000);
  if (codeOf(error) === 'ERR_CHILD_PROCESS_STDIO_MAXBUFFER')
    return new UserError(`${subject} printed more than 1 MiB`, 'Have it print the value alone.');
  if (typeof error.code === 'string')
    return new UserError(
      `${subject} cannot be run: ${error.code === 'ENOENT' ? `there is no program "${program}"` : error.code}`,
      `No shell runs it, so give each word as an item of the list. ${instead}`,
    );
  if (error.killed)
    return new UserError(
      `${subject} did not end within ${formatDuration(timeoutMs)}`,
      `Raise from.timeout. ${instead}`,
    );
  return new UserError(
    `${subject} ended with ${error.signal ?? `status ${error.code}`}${said && `: ${said}`}`,
    `Run it by hand to see why. ${instead}`,
  );
}

async function run(command: VariableCommand, signal: AbortSignal): Promise<string> {
  const {
    name,
    argv: [program = '', ...args],
    directory: cwd,
    timeoutMs: timeout,
  } = command;
  try {
    const running = promisify(execFile)(program, args, {
      cwd,
      signal,
      timeout,
      killSignal: 'SIGKILL',
      maxBuffer: MiB,
      encoding: 'buffer',
    });
    running.child.stdin?.end();
    const text = decodeText((await running).stdout);
    if (text === undefined)
      throw new UserError(
        `the command of variable "${name}" printed something that is not text`,
        'Have it print base64.',
      );
    return text;
  } catch (error) {
    signal.throwIfAborted();
    throw error instanceof UserError ? error : explain(command, error as Failure);
  }
}

async function readStack(invocation: Invocation, { project, stack, state: given, passphrase }: StackReference) {
  const state = given ?? invocation.options.state;
  const isOwnProject = project === (await projectOf(invocation));
  if (given === undefined && !isSharedDatabase(state) && (state !== undefined || !isOwnProject))
    throw new UserError(
      'that stack is not in this state, which is a file',
      'Give its file or URL as "state", or keep both in PostgreSQL.',
    );
  const read = async (store: BackedStore) => {
    const outputs = await store.outputs(passphrase);
    if (outputs) return outputs;
    throw new UserError(
      `there is no stack ${stack}${project ? ` of the project ${project}` : ''} in ${store.label.replace(/ \(stack .*/, '')}`,
      'Apply it first. "vmctl stack list --all" shows the stacks.',
    );
  };
  return withStore(invocation, read, { project, stack, state, ...(!isOwnProject && { claim: undefined }) });
}

export function filesWithOutside(invocation: Invocation): ProjectFiles {
  return {
    ...diskFiles,
    run: (command) => run(command, invocation.signal),
    readStack: (reference) => readStack(invocation, reference),
  };
}
