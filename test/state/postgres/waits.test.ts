import { expect, test } from 'vitest';
import { STALLS } from '../../../fixtures/labs/postgres/link.ts';
import { listStalled } from './stalled-server.ts';

test.each(['login', 'TLS'] as const)('a stalled %s ends at connect_timeout, and the process exits', async (stage) => {
  const runs = await Promise.all(STALLS.map((how) => listStalled(stage, how, 'connect_timeout=1')));
  for (const { finished } of runs)
    expect(await finished).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('connecting timed out after 1s'),
    });
});

test.each(['login', 'TLS', 'query'] as const)('a stalled %s ends at Ctrl-C, and the process exits', async (stage) => {
  const interrupted = STALLS.map(async (how) => {
    const { child, stalled, finished } = await listStalled(stage, how, 'connect_timeout=3600&lease=1h');
    await stalled;
    child.kill('SIGINT');
    expect(await finished).toMatchObject({ status: 130, stderr: '\nInterrupted.\n' });
  });
  await Promise.all(interrupted);
});

test('a server that never closes the connection does not hold up the exit', async () => {
  const runs = await Promise.all(STALLS.map((how) => listStalled('close', how, 'lease=1h')));
  for (const { stalled, finished } of runs) expect(await stalled.then(() => finished)).toMatchObject({ status: 0 });
});
