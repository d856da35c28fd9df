import { setMaxListeners } from 'node:events';
import { HostError } from './errors.ts';
import { tolerating } from './tolerate.ts';
import { formatDuration } from './units.ts';

/** Rejects with the signal's own reason, so that an interrupt and a timeout stay distinct. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) return reject(signal.reason);
    const abort = () => {
      clearTimeout(timer);
      reject(signal?.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener('abort', abort);
      resolve();
    }, ms);
    signal?.addEventListener('abort', abort, { once: true });
  });
}

export class TimedOut extends HostError {
  constructor(what: string, ms: number, remedy?: string) {
    super(`${what} timed out after ${formatDuration(ms)}`, 'unknown', remedy);
  }
}

/** Stops waiting for `work` when `signal` aborts. The work itself goes on, and its result is dropped. */
export function orAbort<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/** After a deadline or an interrupt, how long a change that is under way has to get its answer, or to clean up. */
export const GRACE_MS = 5000;

const graceSignals = new WeakMap<AbortSignal, AbortSignal>();

/** A signal that aborts `GRACE_MS` after `signal`, with the same reason. All callers share one grace period. */
export function afterGrace(signal: AbortSignal): AbortSignal {
  const known = graceSignals.get(signal);
  if (known) return known;
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const start = () => void setTimeout(() => controller.abort(signal.reason), GRACE_MS);
  if (signal.aborted) start();
  else signal.addEventListener('abort', start, { once: true });
  graceSignals.set(signal, controller.signal);
  return controller.signal;
}

/** Stops the clock of a deadline, and returns the function that starts it again. Pauses must not overlap. */
export type PauseClock = () => () => void;

/** Runs `job` with a signal that aborts when `parent` does, or with `expired()` after `ms`. */
export async function withDeadline<T>(
  ms: number,
  parent: AbortSignal | undefined,
  expired: () => Error,
  job: (signal: AbortSignal, pauseClock: PauseClock) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const follow = () => controller.abort(parent?.reason);
  if (parent?.aborted) follow();
  parent?.addEventListener('abort', follow, { once: true });
  let timer: NodeJS.Timeout | undefined;
  let endsAt = 0;
  const startClock = (leftMs: number) => {
    endsAt = performance.now() + leftMs;
    timer = setTimeout(() => controller.abort(expired()), leftMs);
  };
  const pauseClock = () => {
    clearTimeout(timer);
    const leftMs = Math.max(0, endsAt - performance.now());
    return () => startClock(leftMs);
  };
  startClock(ms);
  try {
    return await job(controller.signal, pauseClock);
  } finally {
    clearTimeout(timer);
    parent?.removeEventListener('abort', follow);
  }
}

export interface Pace {
  /** Ends the wait. It is required, since it carries the deadline. */
  readonly signal: AbortSignal;
  readonly firstMs?: number;
  readonly slowestMs?: number;
}

/** Calls `probe`, with growing pauses, until it returns something other than undefined or false. */
export async function poll<T>(
  probe: () => Promise<T | undefined | false>,
  { signal, firstMs = 25, slowestMs = 1000 }: Pace,
): Promise<T> {
  for (let pauseMs = firstMs; ; pauseMs = Math.min(slowestMs, pauseMs * 1.4)) {
    const result = await probe();
    if (result !== undefined && result !== false) return result;
    await sleep(pauseMs, signal);
  }
}

/** Like `poll`, but returns undefined after `ms`. It probes at least once, and lets a running probe finish. */
export function pollFor<T>(
  ms: number,
  probe: () => Promise<T | undefined | false>,
  pace: Pace,
): Promise<T | undefined> {
  const over = new TimedOut('the wait', ms);
  const { firstMs, slowestMs } = pace;
  const wait = (signal: AbortSignal) => poll(probe, { firstMs, slowestMs, signal });
  return tolerating(
    (error) => error === over,
    withDeadline(Math.max(0, ms), pace.signal, () => over, wait),
  );
}

/**
 * Waits out a refusal, such as "the object is locked", by repeating `call`. On a timeout, the last refusal is thrown.
 * Failures of the network are handled by src/transport/retry.ts.
 */
export async function retry<T>(
  call: () => Promise<T>,
  isTransient: (error: unknown) => boolean,
  pace: Pace,
): Promise<T> {
  let lastError: unknown;
  const attempt = async () => {
    try {
      return { result: await call() };
    } catch (error) {
      if (!isTransient(error)) throw error;
      lastError = error;
      return undefined;
    }
  };
  try {
    return (await poll(attempt, pace)).result;
  } catch (error) {
    throw error === pace.signal.reason && error instanceof TimedOut ? lastError : error;
  }
}

/** Like `retry`, for at most `ms`. A running call is allowed to finish. */
export function retryFor<T>(
  ms: number,
  call: () => Promise<T>,
  isTransient: (error: unknown) => boolean,
  { signal: parent, firstMs, slowestMs }: Partial<Pace> = {},
): Promise<T> {
  const expired = () => new TimedOut('the wait', ms);
  return withDeadline(ms, parent, expired, (signal) => retry(call, isTransient, { firstMs, slowestMs, signal }));
}
