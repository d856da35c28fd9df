import { redactOutput } from '../../../model/redaction.ts';
import { CannotProbe, HostError, Interrupted, messageOf, remedyOf, UserError } from '../../../util/errors.ts';
import { orAbort, poll, TimedOut } from '../../../util/wait.ts';

/** A probe throws this to say what it saw instead of what it wanted. */
export class NotYet extends UserError {}

/** A failure that waiting longer would not fix. */
export class GuestFailure extends HostError {
  constructor(message: string, remedy?: string) {
    super(message, 'refused', remedy);
  }
}

/** Whether a later attempt may succeed. */
export function isTransient(error: unknown): error is UserError {
  return (
    error instanceof UserError &&
    !(error instanceof Interrupted || error instanceof GuestFailure || error instanceof CannotProbe)
  );
}

export interface Watcher {
  halted(): Promise<string | undefined>;
  readonly signal: AbortSignal;
  progress(text: string): void;
}

/** Repeats `probe` until it no longer throws. A timeout says what the last attempt showed. */
export async function waitUntil<T>(
  { halted, signal, progress }: Watcher,
  what: string,
  probe: () => Promise<T>,
  slowestMs = 1000,
): Promise<T> {
  let last: UserError | undefined;
  const showed = () => (last ? `: ${last.message}` : '');
  const attempt = async () => {
    try {
      return { result: await probe() };
    } catch (error) {
      signal.throwIfAborted();
      if (!isTransient(error)) throw error;
      if (!last) progress(`waiting for ${what}`);
      last = error;
    }
    const why = await halted();
    if (!why) return undefined;
    throw new GuestFailure(`${why} while vmctl waited for ${what}${showed()}`, 'Check that the guest can boot.');
  };
  try {
    return (await poll(() => orAbort(attempt(), signal), { signal, slowestMs })).result;
  } catch (error) {
    if (error !== signal.reason || !(error instanceof TimedOut)) throw error;
    const remedy = [remedyOf(last), error.remedy].filter(Boolean).join(' ');
    throw new GuestFailure(`${messageOf(error)}, waiting for ${what}${showed()}`, remedy);
  }
}

/** The last lines of a guest's output, indented, and without anything that would drive a terminal. */
export function tailOf(text: string, lines: number): string {
  // Masked before it is cut, since half of a secret would not be recognised, and again once colours no longer split one.
  return redactOutput(redactOutput(text).replace(/\p{Cc}\[[\d;?=]*[a-z]/giu, ''))
    .split(/[\r\n]+/)
    .map((line) => line.replace(/\p{Cc}/gu, ' ').trimEnd())
    .filter(Boolean)
    .slice(-lines)
    .map((line) => `  ${line.slice(0, 300)}`)
    .join('\n');
}
