import { poll, retry, TimedOut, withDeadline } from '../../../transport/wait.ts';
import type { Host } from './collection.ts';
import { hasStatus } from './errors.ts';

/** Each look costs a service about a tenth of a second, so looking sooner only slows the work that is awaited. */
const PACE = { firstMs: 150, slowestMs: 2000 };

/** Until the operation's own deadline. */
export function waitFor<T>({ signal }: Host, probe: () => Promise<T | undefined | false>): Promise<T> {
  return poll(probe, { ...PACE, signal });
}

/** Looks at least once. Gives undefined when the time is up. */
export async function waitBriefly<T>(
  host: Host,
  probe: () => Promise<T | undefined | false>,
  ms = host.client.settleMs,
): Promise<T | undefined> {
  const over = new TimedOut('the wait', ms);
  try {
    return await withDeadline(
      Math.max(0, ms),
      host.signal,
      () => over,
      (signal) => poll(probe, { ...PACE, signal }),
    );
  } catch (error) {
    if (error === over) return undefined;
    throw error;
  }
}

/** Repeats a call that meets a conflict, which a step beside it or a killed run's last call may be about to clear. */
export function despiteConflicts<T>(host: Host, call: () => Promise<T>): Promise<T> {
  const { settleMs } = host.client;
  return withDeadline(
    settleMs,
    host.signal,
    () => new TimedOut('the wait', settleMs),
    (signal) => retry(call, (error) => hasStatus(error, 409) && error.type !== 'OverQuota', { ...PACE, signal }),
  );
}
