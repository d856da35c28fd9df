import { HostError } from '../../../util/errors.ts';
import { ensuring, tolerating } from '../../../util/tolerate.ts';

/** The server said no, in a reply or in an operation, which has no status. */
export class Refusal extends HostError {
  constructor(
    message: string,
    readonly status?: number,
    remedy = status === 403 ? 'Check what this certificate may do, and the restrictions of the project.' : undefined,
  ) {
    // Name clashes have no common status.
    super(message, /already exists|exists by that name/i.test(message) ? 'taken' : 'refused', remedy);
  }
}

/** To learn what uses an object, LXD walks all others, and fails if one is deleted meanwhile. That is no "not found". */
export class LostRace extends Refusal {}

export function isAboutAnother(message: string, project: string | undefined): boolean {
  const [, missing] = /Failed (?:to load|loading) project "([^"]+)".*not found/i.exec(message) ?? [];
  return missing === undefined ? /^Failed .*\b(usage|used by|in use)\b.*not found/i.test(message) : missing !== project;
}

export function says(error: unknown, pattern: RegExp): boolean {
  return error instanceof Refusal && pattern.test(error.message);
}

/** Another change holds the object, or got in between our read and our write. */
export function isBusy(error: unknown): boolean {
  return (
    (error instanceof Refusal && error.status === 412) ||
    says(error, /is busy|Failed (to create|creating) instance \w+ operation|database is locked|ETag doesn't match/i)
  );
}

export function isRefusal(error: unknown): error is Refusal {
  return error instanceof Refusal;
}

export function unlessMissing<T>(call: Promise<T>): Promise<T | undefined> {
  return tolerating((error) => isRefusal(error) && error.status === 404, call);
}

export function ensure(call: Promise<unknown>, isReached: () => Promise<boolean>): Promise<void> {
  return ensuring(isRefusal, call, isReached);
}
