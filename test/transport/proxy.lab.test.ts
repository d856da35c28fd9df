import { expect, test } from 'vitest';
import { start } from '../../fixtures/process.ts';
import { describeWithLab } from '../support/lab.ts';
import { AS_CURL, serve } from './support.ts';

await describeWithLab('clients', 'no_proxy', () => {
  test('curl reads the lists of proxy.test.ts as vmctl does', async () => {
    const proxy = await serve((_, response) => response.end('proxied'));
    const server = await serve((_, response) => response.end('direct'));
    for (const [no_proxy, host, direct] of AS_CURL) {
      // Every name resolves to loopback.
      const pinned = `*:${new URL(server).port}:127.0.0.1`;
      const args = ['-qsg', '--resolve', pinned, `http://${host}:${new URL(server).port}/`];
      const { stdout } = await start('curl', args, { no_proxy, http_proxy: proxy }).finished;
      expect(stdout !== 'proxied', `${no_proxy} and ${host}`).toBe(direct);
    }
  });
});
