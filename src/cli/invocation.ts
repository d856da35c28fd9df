import { setMaxListeners } from 'node:events';
import { DRIVERS } from '../drivers/index.ts';
import { type Diagnostic, DiagnosticsError, toDiagnostic } from '../model/diagnostic.ts';
import { concealCredentials } from '../model/redaction.ts';
import { Interrupted, messageOf, UserError } from '../util/errors.ts';
import type { Options } from './options.ts';
import { renderDiagnostics } from './render/diagnostics.ts';
import { Output } from './render/output.ts';

const EXIT_STATUS = { SIGINT: 130, SIGTERM: 143 } as const;
/** After an interrupt, steps have five seconds to end, and connections five to close. Anything slower is stuck. */
const STOP_MS = 15_000;
/** vmctl's own environment variables that may hold a credential. A `VMCTL_VAR_*` is secret only if declared so. */
const OWN_VARIABLES = /^VMCTL_(?!VAR_|STATE)/;

/** One run of one command. */
export interface Invocation<Own = unknown> {
  readonly options: Options & Own;
  /** Standard output, for results. */
  readonly out: Output;
  /** Standard error, for progress and diagnostics. */
  readonly err: Output;
  /** Aborts with `Interrupted` at the first SIGINT or SIGTERM. */
  readonly signal: AbortSignal;
}

/** Registers the credentials in the environment, so that all output masks them. */
function concealEnvironment(): void {
  const patterns = [OWN_VARIABLES, ...DRIVERS.flatMap(({ environment }) => environment?.variables ?? [])];
  const ours = Object.entries(process.env).filter(([name]) => patterns.some((pattern) => pattern.test(name)));
  concealCredentials(Object.fromEntries(ours));
}

function diagnosticsOf(error: unknown, verbose: boolean | undefined): readonly Diagnostic[] {
  if (error instanceof DiagnosticsError) return error.diagnostics;
  if (error instanceof UserError) return [toDiagnostic(error)];
  const remedy =
    verbose && error instanceof Error
      ? error.stack
      : 'This is a bug in vmctl. Please report it, with the output of --verbose.';
  return [{ severity: 'error', message: `unexpected failure: ${messageOf(error)}`, remedy }];
}

/** Runs a command with signals handled, and turns whatever it throws into a message and an exit status. */
export async function invoke<Own>(
  options: Options & Own,
  command: (invocation: Invocation<Own>) => Promise<number | undefined>,
): Promise<void> {
  concealEnvironment();
  const [out, err] = [new Output(process.stdout, options.color), new Output(process.stderr, options.color)];
  const report = (error: unknown) => err.prose(renderDiagnostics(diagnosticsOf(error, options.verbose), err));
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  let interruptedWith: number | undefined;
  let hasEnded = false;

  for (const [name, status] of Object.entries(EXIT_STATUS)) {
    const exitNow = () => {
      err.setFooter([]);
      if (!hasEnded) err.prose('\nStopped at once. The next apply carries on from here, with any manifest.');
      process.exit(status);
    };
    process.on(name, () => {
      if (hasEnded || interruptedWith) exitNow();
      interruptedWith = status;
      setTimeout(exitNow, STOP_MS).unref();
      stop.abort(new Interrupted());
    });
  }
  // Ignore SIGHUP: approved work should finish even if the terminal closes.
  process.on('SIGHUP', () => {});
  // Each step commits its intent first, so the next run recovers from this exit as it would from a kill.
  process.on('uncaughtException', (error) => {
    report(error);
    process.exit(1);
  });

  let status: number | undefined;
  try {
    status = await command({ options, out, err, signal: stop.signal });
  } catch (error) {
    if (error instanceof Interrupted) err.prose('\nInterrupted.');
    else report(error);
    status = 1;
  }
  hasEnded = true;
  process.exitCode = interruptedWith ?? status ?? 0;
}
