import { beforeEach, describe, expect, test, vi } from 'vitest';
import { makeCertificates } from '../../fixtures/labs/ovirt/simulator/certificates.ts';
import { RetryableError, sendWithRetries, withRetries } from '../../src/transport/retry.ts';
import { newClient, serve } from './support.ts';

/** Pauses are recorded and skipped. The clock moves on by each of them. */
const pauses = vi.hoisted(() => []);
vi.mock('../../src/util/wait.ts', async (original) => {
  const wait = await original();
  const sleep = (ms, signal) => {
    pauses.push(ms);
    vi.setSystemTime(Date.now() + ms);
    return wait.sleep(0, signal);
  };
  return { ...wait, sleep };
});

beforeEach(() => {
  pauses.length = 0;
  vi.setSystemTime('2030-01-01T00:00:00Z');
});

const RESET = 'reset';

/** The server works through `script`, and then answers 200. An entry is a status, [status, Retry-After] or RESET. */
async function exchange(script, policy) {
  let requests = 0;
  const url = await serve((request, response) => {
    const [status = 200, after] = [script[requests++]].flat();
    if (status === RESET) request.socket.destroy();
    else response.writeHead(status, after ? { 'retry-after': after } : {}).end();
  });
  const client = newClient();
  const result = await sendWithRetries(() => client.request({ method: 'POST', url }), policy).then(
    ({ status }) => status,
    (error) => error.outcome ?? error,
  );
  return { result, requests };
}

describe('an API request', () => {
  const repeatable = { repeatable: true, throttleLimitMs: 120_000 };
  const unrepeatable = { ...repeatable, repeatable: false };

  test.each([502, 503, 504, RESET])('after %s, is sent again only if it is repeatable', async (fault) => {
    expect(await exchange([fault], repeatable)).toEqual({ result: 200, requests: 2 });
    expect(await exchange([fault], unrepeatable)).toEqual({ result: fault === RESET ? 'unknown' : fault, requests: 1 });
  });

  test.each([401, 404, 409, 500, 501])('after %s, is never sent again', async (status) => {
    expect(await exchange([status], repeatable)).toEqual({ result: status, requests: 1 });
  });

  test('backs off, and ends with its last failure', async () => {
    expect(await exchange([502, RESET, 503, 502, 504], repeatable)).toEqual({ result: 504, requests: 5 });
    expect(pauses.splice(0)).toEqual([250, 500, 1000, 2000]);
    expect(await exchange([502, RESET], { ...repeatable, pausesMs: [7] })).toEqual({ result: 'unknown', requests: 2 });
    expect(pauses).toEqual([7]);
  });

  test('is not sent again to a server whose certificate is not trusted', async () => {
    const client = newClient();
    const url = await serve(() => {}, makeCertificates());
    await expect(sendWithRetries(() => client.request({ url }), repeatable)).rejects.toMatchObject({ untrusted: true });
    expect(pauses).toEqual([]);
  });

  test('when throttled, is sent again after the pause that the server asks for, even if it is a create', async () => {
    const script = [[503, 'Tue, 01 Jan 2030 00:00:09 GMT'], 429, [429, '3'], [429, '0'], [429, 'soon']];
    expect(await exchange(script, unrepeatable)).toEqual({ result: 200, requests: 6 });
    expect(pauses).toEqual([9000, 500, 3000, 250, 4000]);
  });

  test('stops waiting for a throttling server at the limit', async () => {
    expect(await exchange(Array(9).fill([503, '50']), repeatable)).toEqual({ result: 503, requests: 3 });
    expect(pauses).toEqual([50_000, 50_000]);
  });

  test('without a throttle limit, ignores Retry-After', async () => {
    expect(await exchange([[429, '1']], { repeatable: true })).toEqual({ result: 429, requests: 1 });
    expect(await exchange([[503, '1']], { repeatable: false })).toEqual({ result: 503, requests: 1 });
    expect(await exchange([[503, '9']], { repeatable: true })).toEqual({ result: 200, requests: 2 });
    expect(pauses).toEqual([250]);
  });

  test.each([502, 429])('after %s, is not sent again once it is interrupted', async (status) => {
    const reason = new Error('stopped');
    const policy = { ...repeatable, signal: AbortSignal.abort(reason) };
    expect(await exchange([status], policy)).toEqual({ result: reason, requests: 1 });
  });
});

describe('a transfer', () => {
  const isTransient = (error) => error instanceof RetryableError;

  test('gets new retries each time that it gets further than before', async () => {
    const positions = [0, 10, 5, 10, 20, 20, 20, 20, 30];
    let position = 0;
    const attempt = async () => {
      position = positions.shift();
      throw new RetryableError(`cut at ${position}`);
    };
    const onRetry = vi.fn();
    const policy = { isTransient, pausesMs: [1, 2], position: () => position, onRetry };
    await expect(withRetries(attempt, policy)).rejects.toThrow('cut at 20');
    expect(pauses).toEqual([1, 125, 1, 2, 125, 1, 2]);
    expect(onRetry).toHaveBeenCalledTimes(7);
  });

  test('honours Retry-After up to a minute, and stops at a permanent error', async () => {
    const errors = [new RetryableError('busy', 5000), new RetryableError('busy', 3_600_000), new Error('gone')];
    await expect(withRetries(() => Promise.reject(errors.shift()), { isTransient })).rejects.toThrow('gone');
    expect(pauses).toEqual([5000, 60_000]);
  });
});
