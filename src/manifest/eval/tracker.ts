import { ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';

/** Passes through every handler of ordinary mistakes, since no value on the path can be trusted. */
export class Cycle {
  constructor(
    readonly path: readonly string[],
    readonly place: Place,
  ) {}

  toError(): ManifestError {
    const { path } = this;
    const shown = path.length > 20 ? [...path.slice(0, 5), `${path.length - 10} more`, ...path.slice(-5)] : path;
    return new ManifestError(`dependency cycle: ${shown.join(' → ')}`, this.place, 'Remove one of these references.');
  }
}

/** For callers outside the planner, to which a cycle is a mistake like any other. */
export function asManifestError<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw error instanceof Cycle ? error.toError() : error;
  }
}

/** Far less than the call stack holds, since each level also has an expression under way. */
const MOST_NESTED = 64;

interface Frame {
  readonly label: string;
  compute(): unknown;
}

/** Unwinds the call stack. The last of its frames is to be computed before the others. */
class TooDeep {
  constructor(readonly frames: readonly Frame[]) {}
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
  /** Those of the open values that are on the call stack. */
  private readonly stack: Frame[] = [];
  /** Values that were computed before their turn. Each gives its result, or throws what it threw. */
  private readonly ahead = new Map<string, () => unknown>();
  private readonly settled = new Map<string, Tracked<unknown>>();
  /** Provisional values, which hold until they are forgotten. */
  private readonly passing = new Map<string, Tracked<unknown>>();

  read(address: string): void {
    this.reads.add(address);
  }

  /** Says that what is being computed may come out differently later. */
  markProvisional(): void {
    this.provisional = true;
  }

  /** To be called once an unknown may have become known. */
  forgetProvisional(): void {
    this.passing.clear();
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

  /** Runs `compute`, unless it is needed for itself. It must do no harm if it is cut short and run again. */
  guard<T>(label: string, place: Place, compute: () => T): T {
    const early = this.ahead.get(label);
    if (early) return early() as T;
    if (this.open.has(label)) {
      const path = [...this.open];
      throw new Cycle([...path.slice(path.indexOf(label)), label], place);
    }
    if (this.stack.length >= MOST_NESTED) throw new TooDeep(this.stack.slice(0, MOST_NESTED / 2 + 1));
    const frame = { label, compute };
    return (this.stack.length === 0 ? this.drive(frame) : this.enter(frame)) as T;
  }

  private enter(frame: Frame): unknown {
    this.open.add(frame.label);
    this.stack.push(frame);
    try {
      return frame.compute();
    } finally {
      this.stack.pop();
      this.open.delete(frame.label);
    }
  }

  /**
   * A chain of references may be longer than the call stack. When it gets deep, its middle is computed first, on an
   * empty stack, and its start is then run again. The start counts as open meanwhile, so that cycles are still seen.
   */
  private drive(root: Frame): unknown {
    const setAside: Frame[][] = [];
    try {
      for (let frame = root; ; ) {
        let replay: () => unknown;
        try {
          const { value, provisional } = this.probe(() => this.enter(frame));
          if (frame === root) return value;
          replay = () => {
            this.provisional ||= provisional;
            return value;
          };
        } catch (error) {
          if (error instanceof TooDeep) {
            const start = error.frames.slice(0, -1);
            for (const { label } of start) this.open.add(label);
            setAside.push(start);
            frame = error.frames.at(-1) as Frame;
            continue;
          }
          if (frame === root) throw error;
          replay = () => {
            throw error;
          };
        }
        this.ahead.set(frame.label, replay);
        const start = setAside.pop() as Frame[];
        for (const { label } of start) this.open.delete(label);
        frame = start[0] as Frame;
      }
    } finally {
      if (this.ahead.size > 0) this.ahead.clear();
    }
  }

  /** Computes the value called `label` once. Each use inherits its reads. */
  remember<T>(label: string, place: Place, compute: () => T): T {
    if (this.passing.has(label)) this.provisional = true;
    let result = (this.settled.get(label) ?? this.passing.get(label)) as Tracked<T> | undefined;
    if (!result) {
      const { value, provisional } = this.probe(() => this.guard(label, place, () => this.track(compute)));
      result = value;
      (provisional ? this.passing : this.settled).set(label, result);
    }
    for (const address of result.reads) this.reads.add(address);
    return result.value;
  }
}
