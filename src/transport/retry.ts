/** The retry policy: which failed requests are sent again, how often, and after what pause. */
import type { IncomingHttpHeaders } from 'node:http';
import { UserError } from '../util/errors.ts';
import { sleep } from '../util/wait.ts';
import { ConnectionError } from './connection-error.ts';
import type { HttpResponse } from './http.ts';

const FIRST_PAUSE_MS = 250;
const DEFAULT_PAUSES_MS = [FIRST_PAUSE_MS, 500, 1000, 2000];
const PAUSE_AFTER_PROGRESS_MS = 125;
const LONGEST_RETRY_AFTER_MS = 60_000;
const LONGEST_THROTTLE_BACKOFF_MS = 8000;
const GATEWAY_ERRORS = [502, 503, 504];

/** A transient error: another attempt may succeed. */
export class RetryableError extends UserError {
  constructor(
    message: string,
    /** The pause that the server asked for. It is honoured up to a minute. */
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

export interface RetryPolicy {
  /** The pause before each retry, so its length is the number of retries. */
  readonly pausesMs?: readonly number[];
  /** Ends a pause. It does not end an attempt. */
  readonly signal?: AbortSignal;
  isTransient(error: unknown): boolean;
  /** How far a resumable transfer has got. An attempt that gets further than any before it resets the retries. */
  position?(): number;
  onRetry?(error: unknown): void;
}

/** Runs `attempt` again after each transient error. When the retries run out, the last error is thrown. */
export async function withRetries<T>(attempt: () => Promise<T>, policy: RetryPolicy): Promise<T> {
  const { pausesMs = DEFAULT_PAUSES_MS, signal, isTransient, position = () => 0, onRetry } = policy;
  let furthest = position();
  let failures = 0;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      const advanced = position() > furthest;
      furthest = Math.max(furthest, position());
      failures = advanced ? 0 : failures + 1;
      const pauseMs = advanced ? PAUSE_AFTER_PROGRESS_MS : pausesMs[failures - 1];
      if (pauseMs === undefined || !isTransient(error)) throw error;
      onRetry?.(error);
      const askedMs = error instanceof RetryableError ? Math.min(error.retryAfterMs, LONGEST_RETRY_AFTER_MS) : 0;
      await sleep(Math.max(pauseMs, askedMs), signal);
    }
  }
}

/** Reads the Retry-After header, which holds seconds or a date. Returns undefined if it is absent or malformed. */
export function retryAfterMs({ 'retry-after': text = '' }: IncomingHttpHeaders): number | undefined {
  const ms = /^\d+$/.test(text) ? Number(text) * 1000 : Date.parse(text) - Date.now();
  return Number.isNaN(ms) ? undefined : ms;
}

type Response = HttpResponse<Buffer>;

/** A throttled request was rejected before it had any effect, so even a create is safe to send again. */
export function isThrottled({ status, headers }: Response): boolean {
  return status === 429 || (status === 503 && Boolean(headers['retry-after']));
}

/** Sends a throttled request again after the pause that the server asks for, unless that would pass `deadline`. */
async function waitOutThrottling(send: () => Promise<Response>, deadline: number, signal?: AbortSignal) {
  for (let backoffMs = FIRST_PAUSE_MS; ; backoffMs = Math.min(backoffMs * 2, LONGEST_THROTTLE_BACKOFF_MS)) {
    const response = await send();
    const pauseMs = Math.max(retryAfterMs(response.headers) ?? backoffMs, FIRST_PAUSE_MS);
    if (!isThrottled(response) || Date.now() + pauseMs >= deadline) return response;
    await sleep(pauseMs, signal);
  }
}

export interface RequestPolicy extends Pick<RetryPolicy, 'pausesMs' | 'signal'> {
  /** Whether it is harmless if the host carries the request out twice. */
  readonly repeatable: boolean;
  /** How long to keep sending a throttled request. Without it, throttling gets no special treatment. */
  readonly throttleLimitMs?: number;
}

class GatewayError extends Error {
  constructor(readonly response: Response) {
    super(`HTTP ${response.status}`);
  }
}

/**
 * Sends an API request, and returns the last response, whatever its status. After a lost connection or a gateway
 * error the host may have carried the request out, so only a repeatable one is sent again.
 */
export async function sendWithRetries(send: () => Promise<Response>, policy: RequestPolicy): Promise<Response> {
  const { repeatable, throttleLimitMs = 0, pausesMs, signal } = policy;
  const deadline = Date.now() + throttleLimitMs;
  const attempt = async () => {
    const response = await waitOutThrottling(send, deadline, signal);
    if (throttleLimitMs > 0 && isThrottled(response)) return response;
    if (GATEWAY_ERRORS.includes(response.status)) throw new GatewayError(response);
    return response;
  };
  const isTransient = (error: unknown) =>
    repeatable && (error instanceof GatewayError || (error instanceof ConnectionError && error.outcome === 'unknown'));
  try {
    return await withRetries(attempt, { pausesMs, signal, isTransient });
  } catch (error) {
    if (error instanceof GatewayError) return error.response;
    throw error;
  }
}
