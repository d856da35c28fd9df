import type { Place } from './source.ts';

/** Passes through every handler of ordinary mistakes, since no value on the path can be trusted. */
export class Cycle {
  constructor(
    readonly path: readonly string[],
    readonly place: Place,
  ) {}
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
    this.open.add(label);
    try {
      return compute();
    } finally {
      this.open.delete(label);
    }
  }

  /** Computes the value called `label` once. Each use inherits its reads. */
  remember<T>(label: string, place: Place, compute: () => T): T {
    let result = this.settled.get(label) as Tracked<T> | undefined;
    if (!result) {
      const { value, provisional } = this.probe(() => this.guard(label, place, () => this.track(compute)));
      result = value;
      if (!provisional) this.settled.set(label, result);
    }
    for (const address of result.reads) this.reads.add(address);
    return result.value;
  }
}
