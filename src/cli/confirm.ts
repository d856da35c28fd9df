import { createInterface } from 'node:readline';
import { UserError } from '../util/errors.ts';
import type { Invocation } from './invocation.ts';

/** Throws unless the user agrees. Without a terminal it throws at once, so that a CI job never hangs. */
export async function confirm({ options, signal }: Invocation, question: string): Promise<void> {
  if (options.autoApprove) return;
  if (!process.stdin.isTTY || !process.stderr.isTTY) {
    throw new UserError('there is no terminal to ask for approval, so nothing was changed', 'Pass --auto-approve.');
  }
  process.stderr.write(`\n${question} Type yes to go on: `);
  // With `terminal: true`, readline would swallow Ctrl-C and no SIGINT would be raised.
  const lines = createInterface({ input: process.stdin, terminal: false, signal });
  const answer = await new Promise<string>((resolve) => lines.once('line', resolve).once('close', () => resolve('')));
  lines.close();
  signal.throwIfAborted();
  if (!/^y(es)?$/i.test(answer.trim())) throw new UserError('not approved, so nothing was changed');
}
