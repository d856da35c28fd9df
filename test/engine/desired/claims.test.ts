import { expect, test } from 'vitest';
import { ClaimIndex } from '../../../src/engine/desired/claims.ts';
import type { Kind } from '../../../src/sdk/index.ts';

const on = (endpoint: string, value: string) => ({
  kind: { plan: { claims: () => [{ what: 'subnet', field: 'cidr', value, subnet: true }] } } as unknown as Kind,
  connection: { provider: 'p', driver: 'd', endpoint, settings: {}, declared: true },
  spec: {},
});

test.each([
  ['10.1.0.0/24', true],
  ['10.1.0.128/25', true],
  ['10.0.0.0/8', true],
  ['0.0.0.0/0', true],
  ['10.1.1.0/24', false],
  ['a01::/24', false],
])('whether %s clashes with 10.1.0.0/24: %s', (other, clashes) => {
  const index = new ClaimIndex<string>();
  index.add(on('a', '10.1.0.0/24'), 'first');
  expect(index.clashes(on('a', other))).toHaveLength(Number(clashes));
  expect(index.clashes(on('b', other))).toEqual([]);
});
