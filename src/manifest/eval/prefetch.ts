/** Values that take I/O, and that are fetched before a plan begins, so that providers and instance keys can use them. */
import { ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';
import { Interrupted, UserError } from '../../util/errors.ts';

export class Prefetched {
  private readonly results = new Map<string, { readonly value: unknown } | { readonly error: UserError }>();
  private readonly wanted = new Map<string, () => Promise<unknown>>();

  /** Undefined until `fetchWanted` has run. A failure is thrown only here, so it stops only what needs the value. */
  get<T>(key: string, place: Place, fetch: () => Promise<T>): T | undefined {
    const result = this.results.get(key);
    if (!result) this.wanted.set(key, fetch);
    if (result && 'error' in result) throw new ManifestError(result.error.message, place, result.error.remedy);
    return result?.value as T | undefined;
  }

  /** One at a time, since a command may ask for a passphrase. Returns whether any was wanted. */
  async fetchWanted(): Promise<boolean> {
    const all = [...this.wanted];
    this.wanted.clear();
    for (const [key, fetch] of all) {
      try {
        this.results.set(key, { value: await fetch() });
      } catch (error) {
        if (!(error instanceof UserError) || error instanceof Interrupted) throw error;
        this.results.set(key, { error });
      }
    }
    return all.length > 0;
  }
}
