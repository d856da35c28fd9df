import { messageOf, remedyOf, UserError } from '../util/errors.ts';
import type { Path } from '../util/json.ts';
import type { Place } from './source-location.ts';

export interface Diagnostic {
  readonly severity: 'error' | 'warning' | 'notice';
  readonly message: string;
  readonly remedy?: string;
  readonly place?: Place;
  readonly address?: string;
}

/** An error in one field. The engine converts its path to a place in the manifest. */
export interface Problem {
  readonly path: Path;
  readonly message: string;
  readonly remedy?: string;
  /** The error is in the key, not in its value. */
  readonly inKey?: boolean;
}

/** One error at a place in the manifest. A caller that can continue without the value collects it in `Diagnostics`. */
export class ManifestError extends UserError {
  constructor(
    message: string,
    readonly place: Place | undefined,
    remedy?: string,
  ) {
    super(message, remedy);
  }
}

export class DiagnosticsError extends UserError {
  constructor(readonly diagnostics: readonly Diagnostic[]) {
    super(diagnostics.map(({ address, message }) => (address ? `${address}: ${message}` : message)).join('\n'));
  }
}

export function toDiagnostic(error: unknown, address?: string): Diagnostic {
  const place = error instanceof ManifestError ? error.place : undefined;
  return { severity: 'error', message: messageOf(error), remedy: remedyOf(error), place, address };
}

/** Explaining an error takes time in proportion to the project's size, so their number is limited. */
const MOST_ERRORS = 200;

/** Collects diagnostics, so that all are reported at once. One that repeats for every instance is kept only once. */
export class Diagnostics {
  private readonly found = new Map<string, Diagnostic>();
  private placedErrors = 0;

  add(diagnostic: Diagnostic): void {
    const { place, message, address } = diagnostic;
    const key = `${place ? `${place.file.path}:${place.offset}` : address}:${message}`;
    if (this.found.has(key)) return;
    this.found.set(key, diagnostic);
    if (!place || diagnostic.severity !== 'error' || ++this.placedErrors < MOST_ERRORS) return;
    const stopped = `checking stopped after ${MOST_ERRORS} errors`;
    throw new DiagnosticsError([{ severity: 'notice', message: stopped }, ...this.all()]);
  }

  error(message: string, place?: Place, remedy?: string, address?: string): void {
    this.add({ severity: 'error', message, place, remedy, address });
  }

  /** Runs `work`. If it throws a `ManifestError`, collects that and returns undefined. */
  attempt<T>(work: () => T, address?: string): T | undefined {
    try {
      return work();
    } catch (error) {
      if (!(error instanceof ManifestError)) throw error;
      this.add(toDiagnostic(error, address));
      return undefined;
    }
  }

  /** Sorted by file and position. */
  all(): Diagnostic[] {
    return [...this.found.values()].sort(
      (a, b) =>
        (a.place?.file.name ?? '').localeCompare(b.place?.file.name ?? '') ||
        (a.place?.offset ?? 0) - (b.place?.offset ?? 0),
    );
  }

  throwIfFailed(): void {
    const all = this.all();
    if (all.some(({ severity }) => severity === 'error')) throw new DiagnosticsError(all);
  }
}
