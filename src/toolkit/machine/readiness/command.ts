/** Runs a user's script in the guest, for `wait_for.command` and for a provision step. */
import { OutputTail } from '../../../model/output-tail.ts';
import type { Command, GuestShell } from '../../../sdk/index.ts';
import { orAbort, TimedOut, withDeadline } from '../../../util/wait.ts';
import type { CommandCheck } from '../fields.ts';
import { NotYet, tailOf } from './watch.ts';

const DEFAULT_INTERPRETER = ['/bin/sh', '-ec'];
const TRY_MS = 60_000;

export function commandFor(
  { run, env, interpreter }: CommandCheck,
  overSsh: boolean,
): Pick<Command, 'argv' | 'env' | 'verbatim'> {
  const verbatim = overSsh && interpreter?.length === 0;
  return {
    argv: verbatim ? [run] : [...(interpreter?.length ? interpreter : DEFAULT_INTERPRETER), run],
    env,
    verbatim,
  };
}

/** Runs the command once. Messages hold none of its text, which may be secret. */
export async function askCommand(
  given: string | CommandCheck,
  shell: GuestShell,
  overSsh: boolean,
  parent: AbortSignal,
): Promise<void> {
  const check = typeof given === 'string' ? { run: given } : given;
  const { sudo, timeout = TRY_MS, hide_output } = check;
  const printed = new OutputTail();
  const output = hide_output ? () => {} : printed.add;
  const expired = () => new TimedOut('it', timeout, 'If it needs longer, raise wait_for.command.timeout.');
  const status = await withDeadline(timeout, parent, expired, (signal) =>
    orAbort(shell.exec({ ...commandFor(check, overSsh), sudo, signal, output }), signal),
  );
  if (status === 0) return;
  const tail = tailOf(printed.all(), 15);
  throw new NotYet(`it exited with status ${status}${tail && `. Its output ended:\n${tail}`}`);
}
