import { HostError } from '../support/errors.ts';
import { formatDuration } from '../support/units.ts';

/** Rejects with the signal's own reason, so that an interrupt and a time-out stay distinct. */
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

/** Runs `job` with a signal that aborts when `parent` does, or with `expired()` after `ms`. */
export async function withDeadline<T>(
  ms: number,
  parent: AbortSignal | undefined,
  expired: () => Error,
  job: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  const follow = () => controller.abort(parent?.reason);
  if (parent?.aborted) follow();
  parent?.addEventListener('abort', follow, { once: true });
  const timer = setTimeout(() => controller.abort(expired()), ms);
  try {
    return await job(controller.signal);
  } finally {
    clearTimeout(timer);
    parent?.removeEventListener('abort', follow);
  }
}

export interface Pace {
  /** Ends the wait. Every wait has one, which carries its deadline. */
  readonly signal: AbortSignal;
  readonly firstMs?: number;
  readonly slowestMs?: number;
}

/** Asks until `probe` gives something other than undefined or false: quickly at first, then backing off. */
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

/** Repeats `call` while it fails with a passing fault. When time runs out, that fault is the error. */
export async function retry<T>(call: () => Promise<T>, isPassing: (error: unknown) => boolean, pace: Pace): Promise<T> {
  let fault: unknown;
  const attempt = async () => {
    try {
      return { result: await call() };
    } catch (error) {
      if (!isPassing(error)) throw error;
      fault = error;
      return undefined;
    }
  };
  try {
    return (await poll(attempt, pace)).result;
  } catch (error) {
    throw error === pace.signal.reason && error instanceof TimedOut ? fault : error;
  }
}
