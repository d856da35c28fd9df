import { expect, test } from 'vitest';
import { STALLS } from '../../../fixtures/labs/postgres/link.ts';
import { listStalled } from './stalled-server.ts';

test('a stalled query ends at its deadline, and the process exits', async () => {
  const runs = await Promise.all(STALLS.map((how) => listStalled('query', how, 'lease=1s')));
  for (const { finished } of runs)
    expect(await finished).toMatchObject({ status: 1, stderr: expect.stringContaining('a query timed out after 15s') });
});
