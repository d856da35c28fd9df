import { expect, test } from 'vitest';
import { refuseDenied } from '../../../src/engine/actions/deny.ts';

test('--deny covers the impact that it names and those that are worse', () => {
  const deny = (limit, impact) => () =>
    refuseDenied([{ address: 'vm', kind: 'model.chosen', action: 'update', impact, fields: [] }], [limit]);
  expect(deny('data-loss', 'data-loss')).toThrow('--deny data-loss refuses this plan: update vm');
  expect(deny('restart', 'data-loss')).toThrow('--deny restart');
  expect(deny('data-loss', 'restart')).not.toThrow();
  expect(deny('restart', 'live')).not.toThrow();
});
