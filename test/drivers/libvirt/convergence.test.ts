import { expect, test } from 'vitest';
import { convergenceJudge } from '../../../src/drivers/libvirt/kinds/domain/move/convergence.ts';

/** The second at which a migration with these statistics is given up, and why. */
function verdict(statisticsAt) {
  const judge = convergenceJudge('vm');
  for (let second = 0; second < 3600; second++) {
    const error = judge({ time_elapsed: second * 1000, data_processed: second, ...statisticsAt(second) });
    if (error) return [second, error.message];
  }
  return undefined;
}

test('a slow migration goes on for as long as it sends, and a long pass is not cut short', () => {
  expect(verdict(() => ({}))).toBeUndefined();
  expect(verdict((second) => ({ memory_iteration: second, auto_converge_throttle: 90 }))).toBeUndefined();
  expect(verdict(() => ({ memory_iteration: 20, auto_converge_throttle: 99 }))).toBeUndefined();
});

test('one that sends nothing for two minutes is given up', () => {
  expect(verdict((second) => ({ data_processed: Math.min(second, 10) }))).toEqual([
    131,
    expect.stringContaining('sent nothing'),
  ]);
});

test('a guest that outruns it for a minute at the full throttle is given up', () => {
  const statistics = (second) => ({ memory_iteration: second, auto_converge_throttle: Math.min(99, second * 10) });
  expect(verdict(statistics)).toEqual([70, expect.stringContaining('faster than it can be sent')]);
});
