import { poll, pollFor, retryFor } from '../../../util/wait.ts';
import type { Host } from './collection.ts';
import { hasStatus } from './errors.ts';

/** Each poll costs a service about a tenth of a second, so polling faster only slows the work that we wait for. */
const PACE = { firstMs: 150, slowestMs: 2000 };

/** Polls until the operation itself times out. */
export function waitFor<T>({ signal }: Host, probe: () => Promise<T | undefined | false>): Promise<T> {
  return poll(probe, { ...PACE, signal });
}

/** Polls at least once, by default for `settle_time`. Returns undefined when the time is up. */
export function waitBriefly<T>(
  { client, signal }: Host,
  probe: () => Promise<T | undefined | false>,
  ms = client.settleMs,
): Promise<T | undefined> {
  return pollFor(ms, probe, { ...PACE, signal });
}

/** Retries a call that gets 409. A parallel step, or the last call of a killed run, may soon clear the conflict. */
export function retryOnConflict<T>({ client, signal }: Host, call: () => Promise<T>): Promise<T> {
  const isConflict = (error: unknown) => hasStatus(error, 409) && error.type !== 'OverQuota';
  return retryFor(client.settleMs, call, isConflict, { ...PACE, signal });
}
