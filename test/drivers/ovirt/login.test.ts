import { expect, onTestFinished, test, vi } from 'vitest';
import { OvirtClient } from '../../../src/drivers/ovirt/api/client.ts';
import { Interrupted } from '../../../src/util/errors.ts';
import { serve } from '../../transport/support.ts';

/** Connects to a mock engine, which then answers every request with `status`. */
async function connected(status: number, signal?: AbortSignal) {
  const paths: string[] = [];
  let isUp = true;
  const origin = await serve(({ url }, response) => {
    if (isUp) return response.end(url.endsWith('/token') ? '{"access_token":"mock-token"}' : '<api/>');
    paths.push(url);
    response.writeHead(status).end();
  });
  const client = await OvirtClient.connect({ url: `${origin}/api`, username: 'ann', password: 'old', tls: {} }, signal);
  onTestFinished(() => client.close());
  isUp = false;
  return { client, paths };
}

test('a password that the login answers with 401 is not sent again', async () => {
  const { client, paths } = await connected(401);
  for (const _ of [1, 2, 3]) await expect(client.list('/vms')).rejects.toThrow('oVirt refused the login of ann');
  expect(paths).toEqual(['/api/vms', '/sso/oauth/token']);
});

test('an interrupt ends the pause before a read is sent again', async () => {
  const stop = new AbortController();
  const { client, paths } = await connected(503, stop.signal);
  const failed = expect(client.list('/vms')).rejects.toThrow(Interrupted);
  await vi.waitFor(() => expect(paths).not.toEqual([]), { timeout: 30_000, interval: 1 });
  stop.abort(new Interrupted());
  await failed;
});
