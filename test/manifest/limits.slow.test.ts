import { expect, test } from 'vitest';
import { SLOWLY_PAST_THE_LIMITS } from '../../fixtures/limits.ts';
import { mistakes } from './support.ts';

test.each(SLOWLY_PAST_THE_LIMITS)('$title is refused', async ({ files, message }) => {
  expect(await mistakes('', { files: files() })).toEqual([expect.stringMatching(message)]);
});

test('each of 3,000 resources can search a list of them all', async () => {
  const manifest = `
locals:
  hosts: '\${{ range(3000).map(i, {"zone": i % 1000}) }}'
resources:
  a:
    kind: local.random
    count: 3000
    triggers: '\${{ locals.hosts.filter(h, h.zone == index % 1000) }}'`;
  expect(await mistakes(manifest)).toEqual([]);
});
