/** A failure that a person can act on. It is shown without a stack trace. */
export class UserError extends Error {
  constructor(
    message: string,
    readonly remedy?: string,
  ) {
    super(message);
  }
}

/**
 * What a failed remote call did to the host:
 * - `refused`: the host rejected the call or reported its failure, so it has ended.
 * - `taken`: refused because the name belongs to an object that this call did not create.
 * - `unknown`: no answer came, so the call may have taken effect, or may still do so.
 */
export type CallOutcome = 'refused' | 'taken' | 'unknown';

export class HostError extends UserError {
  constructor(
    message: string,
    readonly outcome: CallOutcome,
    remedy?: string,
  ) {
    super(message, remedy);
  }
}

export class Interrupted extends UserError {
  constructor() {
    super('interrupted', 'Run the command again to carry on.');
  }
}

/** vmctl has no way to ask an object whether it is ready. That says nothing against it, so it is never replaced for it. */
export class CannotProbe extends UserError {}

/** Whether the failed operation is known to have ended. After a bug or an interrupt, it may still be running. */
export function isDefinite(error: unknown): boolean {
  if (error instanceof HostError) return error.outcome !== 'unknown';
  return error instanceof UserError && !(error instanceof Interrupted);
}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message : String(error);
}

export function remedyOf(error: unknown): string | undefined {
  return error instanceof UserError ? error.remedy : undefined;
}

/** The `code` of a system or SQLite error. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}
