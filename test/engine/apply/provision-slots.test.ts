import { setTimeout as pause } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { guestReady } from '../../../src/toolkit/machine/readiness/ready.ts';
import { amended, Model, ref } from '../../support/model.ts';

/** The real engine and readiness routine. `exec` plays every guest, and gets the script and the machine's name. */
function withGuests(exec, onAskingForSlot = () => {}) {
  const spec = { wait_for: { command: 'gate' }, provision: [{ run: 'one' }, { run: 'two' }] };
  const ready = (context) => {
    const inSlot = (work) => {
      const done = context.inSlot(work);
      onAskingForSlot();
      return done;
    };
    return guestReady(Object.setPrototypeOf({ spec, withSelf: async () => spec, inSlot }, context), {
      power: { state: async () => 'running' },
      interfaces: [],
      sources: [],
      shell: { exec: ({ argv }) => exec(argv.at(-1), context.spec.name) },
    });
  };
  return new Model((kind) => amended(kind, { readiness: { ready } }));
}

test.each([1, 2])('with --parallelism %i, all machines wait together, and that many provision', async (parallelism) => {
  const atGate = new Set();
  let [running, most, steps] = [0, 0, 0];
  const model = withGuests(async (script, name) => {
    if (script === 'gate') return atGate.add(name).size === 6 ? 0 : 1;
    if (script === ':') return 0;
    most = Math.max(most, ++running);
    steps++;
    while (most < parallelism) await pause(5);
    await pause(20);
    running--;
    return 0;
  });
  await model.declare({ vm: { count: 6, name: `n${ref('index')}`, wait: true } }).apply({ parallelism });
  expect({ most, steps }).toEqual({ most: parallelism, steps: 12 });
});

test('the time that a step spends in the queue does not count against timeouts.ready', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'], shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  let [asked, holding] = [0, false];
  const model = withGuests(
    async (script, name) => {
      if (script === 'gate') return name === 'slow' || holding ? 0 : 1;
      if (script !== 'one' || name !== 'slow') return 0;
      holding = true;
      while (asked < 2) await pause(5);
      vi.advanceTimersByTime(3_600_000);
      return 0;
    },
    () => asked++,
  );
  model.declare({ slow: { wait: true, timeouts: { ready: '2h' } }, quick: { wait: true, timeouts: { ready: '5m' } } });
  await model.apply({ parallelism: 1 });
  expect(await model.statuses()).toEqual(['quick ready', 'slow ready']);
});
