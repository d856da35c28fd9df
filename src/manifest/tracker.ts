import { ManifestError } from './diagnostic.ts';
import { LIMITS, LimitError } from './limits.ts';
import type { Place } from './source.ts';

/** Passes through every handler of ordinary mistakes, since no value on the path can be trusted. */
export class Cycle {
  constructor(
    readonly path: readonly string[],
    readonly place: Place,
  ) {}
}

/** For callers outside the planner, to which a cycle is a mistake like any other. */
export function asManifestError<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof Cycle)) throw error;
    throw new ManifestError(
      `dependency cycle: ${error.path.join(' → ')}`,
      error.place,
      'Remove one of these references.',
    );
  }
}

export interface Tracked<T> {
  readonly value: T;
  /** The addresses of the resources that the value was computed from. */
  readonly reads: ReadonlySet<string>;
}

/** Remembers computed values with what they read, and notices a value that needs itself. */
export class Tracker {
  private reads = new Set<string>();
  private provisional = false;
  private readonly open = new Set<string>();
  private readonly settled = new Map<string, Tracked<unknown>>();
  /** Provisional values, which hold until the outermost computation ends. */
  private readonly passing = new Map<string, Tracked<unknown>>();

  read(address: string): void {
    this.reads.add(address);
  }

  /** Says that what is being computed may come out differently later, and must not be remembered. */
  markProvisional(): void {
    this.provisional = true;
  }

  /** Runs `compute` without its reads counting for the caller. */
  track<T>(compute: () => T): Tracked<T> {
    const outer = this.reads;
    this.reads = new Set();
    try {
      return { value: compute(), reads: this.reads };
    } finally {
      this.reads = outer;
    }
  }

  /** Runs `compute`, and tells whether it used anything that may come out differently later. */
  probe<T>(compute: () => T): { value: T; provisional: boolean } {
    const outer = this.provisional;
    this.provisional = false;
    try {
      return { value: compute(), provisional: this.provisional };
    } finally {
      this.provisional ||= outer;
    }
  }

  guard<T>(label: string, place: Place, compute: () => T): T {
    if (this.open.has(label)) {
      const path = [...this.open];
      throw new Cycle([...path.slice(path.indexOf(label)), label], place);
    }
    if (this.open.size >= LIMITS.referenceChain) {
      const message = `more than ${LIMITS.referenceChain} values wait for one another here`;
      throw new LimitError(message, place, 'Declare each resource after those that it refers to.');
    }
    this.open.add(label);
    try {
      return compute();
    } finally {
      this.open.delete(label);
      if (this.open.size === 0 && this.passing.size > 0) this.passing.clear();
    }
  }

  /** Computes the value called `label` once. Each use inherits its reads. */
  remember<T>(label: string, place: Place, compute: () => T): T {
    if (this.passing.has(label)) this.provisional = true;
    let result = (this.settled.get(label) ?? this.passing.get(label)) as Tracked<T> | undefined;
    if (!result) {
      const { value, provisional } = this.probe(() => this.guard(label, place, () => this.track(compute)));
      result = value;
      if (!provisional) this.settled.set(label, result);
      else if (this.open.size > 0) this.passing.set(label, result);
    }
    for (const address of result.reads) this.reads.add(address);
    return result.value;
  }
}
