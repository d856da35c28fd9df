import { afterEach, expect, test, vi } from 'vitest';
import { mentionsSecret } from '../../src/model/redaction.ts';
import { LoginRefused, TokenSession } from '../../src/transport/token-session.ts';
import { HostError } from '../../src/util/errors.ts';
import { newClient, serve } from './support.ts';

afterEach(() => vi.useRealTimers());

/** A session with a server that accepts only the tokens in `valid`. */
async function newSession({ lifetimeMs = undefined, renewalsPerRequest = 1 } = {}) {
  const valid = new Set();
  const received = [];
  const url = await serve(({ headers }, response) => {
    received.push(headers.authorization);
    response.writeHead(valid.has(headers.authorization) ? 200 : 401).end();
  });
  const logIn = vi.fn(async () => {
    const token = `token-${logIn.mock.calls.length}`;
    valid.add(token);
    return { token, lifetimeMs };
  });
  const logOut = vi.fn(async () => {});
  const session = new TokenSession({ logIn, logOut, renewalsPerRequest });
  const client = newClient();
  const send = async () =>
    (await session.send((authorization) => client.request({ url, headers: { authorization } }))).status;
  return { session, send, sendThree: () => Promise.all([send(), send(), send()]), valid, received, logIn, logOut };
}

test('concurrent requests share one login, and one renewal after a 401', async () => {
  const { sendThree, valid, logIn } = await newSession();
  expect(await sendThree()).toEqual([200, 200, 200]);
  expect(logIn).toHaveBeenCalledTimes(1);
  valid.clear();
  expect(await sendThree()).toEqual([200, 200, 200]);
  expect(logIn).toHaveBeenCalledTimes(2);
});

test('a token is renewed once, after four fifths of its lifetime', async () => {
  vi.setSystemTime(0);
  const { session, send, sendThree, received } = await newSession({ lifetimeMs: 1000 });
  await session.open();
  vi.setSystemTime(800);
  await send();
  vi.setSystemTime(801);
  await sendThree();
  expect(received).toEqual(['token-1', 'token-2', 'token-2', 'token-2']);
});

test.each([1, 2])('a lasting 401 is returned after %i renewals', async (renewalsPerRequest) => {
  const { send, received, logIn } = await newSession({ renewalsPerRequest });
  logIn.mockResolvedValue({ token: 'never-valid' });
  expect(await send()).toBe(401);
  expect(received).toHaveLength(renewalsPerRequest + 1);
  expect(logIn).toHaveBeenCalledTimes(renewalsPerRequest + 1);
});

test('a login that got no response is tried again by the next request', async () => {
  const { send, logIn } = await newSession();
  logIn.mockRejectedValueOnce(new HostError('no response', 'unknown'));
  await expect(send()).rejects.toThrow('no response');
  expect(await send()).toBe(200);
});

test('refused credentials are sent only once, and need no logout', async () => {
  const { session, send, logIn, logOut } = await newSession();
  logIn.mockRejectedValueOnce(new LoginRefused('wrong password'));
  await expect(send()).rejects.toThrow('wrong password');
  await expect(send()).rejects.toThrow('wrong password');
  await session.close();
  expect(logIn).toHaveBeenCalledTimes(1);
  expect(logOut).not.toHaveBeenCalled();
});

test('closing logs the latest token out, and ignores a failure to do so', async () => {
  const { session, send, valid, logOut } = await newSession();
  await send();
  valid.clear();
  await send();
  logOut.mockRejectedValueOnce(new Error('no response'));
  await session.close();
  expect(logOut.mock.calls).toEqual([['token-2']]);
});

test('a token is masked in output', async () => {
  const { session, logIn } = await newSession();
  logIn.mockResolvedValue({ token: 'a-secret-token' });
  expect(mentionsSecret('it rejected a-secret-token')).toBe(false);
  await session.open();
  expect(mentionsSecret('it rejected a-secret-token')).toBe(true);
});
