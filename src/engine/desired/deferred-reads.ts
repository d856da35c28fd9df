/** Thrown past the planner when it needs a fact that has not been fetched. No `Error`: a stack trace would be waste. */
export const SUSPENDED = Symbol('suspended');

type Answer = { readonly value: unknown } | { readonly error: unknown };

/** Keeps planning pure. The planner asks; if the answer is missing, it stops, and is run again once it is in. */
export class DeferredReads {
  private readonly answered = new Map<string, Answer>();
  private readonly asked = new Map<string, () => Promise<unknown>>();
  private readonly fetching = new Map<string, Promise<void>>();

  get<T>(question: string, ask: () => Promise<T>): T {
    const answer = this.answered.get(question);
    if (answer && 'error' in answer) throw answer.error;
    if (answer) return answer.value as T;
    if (!this.fetching.has(question)) this.asked.set(question, ask);
    throw SUSPENDED;
  }

  /** Runs `work` until it finishes without a missing answer. */
  async resolve<T>(work: () => T): Promise<T> {
    for (;;) {
      try {
        return work();
      } catch (error) {
        if (error !== SUSPENDED) throw error;
      }
      for (const [question, ask] of this.asked) this.fetching.set(question, this.fetch(question, ask));
      this.asked.clear();
      await Promise.all(this.fetching.values());
    }
  }

  private async fetch(question: string, ask: () => Promise<unknown>): Promise<void> {
    const answer = await Promise.resolve()
      .then(ask)
      .then(
        (value) => ({ value }),
        (error: unknown) => ({ error }),
      );
    this.answered.set(question, answer);
    this.fetching.delete(question);
  }
}
