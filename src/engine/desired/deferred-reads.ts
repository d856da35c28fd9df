/**
 * Thrown when the planner needs the result of a read that has not been made. Not an `Error`, to save the stack trace.
 */
export const SUSPENDED = Symbol('suspended');

type ReadResult = { readonly value: unknown } | { readonly error: unknown };

/**
 * Keeps the planner synchronous and free of I/O. When it needs a result that is missing, `get` notes the read and
 * throws `SUSPENDED`. `resolve` then makes all the noted reads together, and runs the planner again.
 */
export class DeferredReads {
  private readonly results = new Map<string, ReadResult>();
  private readonly requested = new Map<string, () => Promise<unknown>>();
  private readonly fetching = new Map<string, Promise<void>>();

  get<T>(key: string, read: () => Promise<T>): T {
    const result = this.results.get(key);
    if (result && 'error' in result) throw result.error;
    if (result) return result.value as T;
    if (!this.fetching.has(key)) this.requested.set(key, read);
    throw SUSPENDED;
  }

  /** Runs `work` repeatedly, until it finishes without needing another read. */
  async resolve<T>(work: () => T): Promise<T> {
    for (;;) {
      try {
        return work();
      } catch (error) {
        if (error !== SUSPENDED) throw error;
      }
      for (const [key, read] of this.requested) this.fetching.set(key, this.fetch(key, read));
      this.requested.clear();
      await Promise.all(this.fetching.values());
    }
  }

  private async fetch(key: string, read: () => Promise<unknown>): Promise<void> {
    const result = await Promise.resolve()
      .then(read)
      .then(
        (value) => ({ value }),
        (error: unknown) => ({ error }),
      );
    this.results.set(key, result);
    this.fetching.delete(key);
  }
}
