import { poll, pollFor, retryFor } from '../../../util/wait.ts';
import type { Host } from './collection.ts';
import { hasStatus } from './errors.ts';

/** Each look costs a service about a tenth of a second, so looking sooner only slows the work that is awaited. */
const PACE = { firstMs: 150, slowestMs: 2000 };

/** Until the operation's own deadline. */
export function waitFor<T>({ signal }: Host, probe: () => Promise<T | undefined | false>): Promise<T> {
  return poll(probe, { ...PACE, signal });
}

/** Looks at least once. Gives undefined when the time is up. */
export function waitBriefly<T>(
  { client, signal }: Host,
  probe: () => Promise<T | undefined | false>,
  ms = client.settleMs,
): Promise<T | undefined> {
  return pollFor(ms, probe, { ...PACE, signal });
}

/** Repeats a call that meets a conflict, which a step beside it or a killed run's last call may be about to clear. */
export function retryOnConflict<T>({ client, signal }: Host, call: () => Promise<T>): Promise<T> {
  const isConflict = (error: unknown) => hasStatus(error, 409) && error.type !== 'OverQuota';
  return retryFor(client.settleMs, call, isConflict, { ...PACE, signal });
}
