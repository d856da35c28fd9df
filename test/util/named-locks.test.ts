import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as tick } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { start } from '../../fixtures/process.ts';
import type { LockRequest } from '../../src/util/named-locks.ts';
import { fileLocks, namedLocks } from '../../src/util/named-locks.ts';
import { newProject } from '../support/lab.ts';

async function heldElsewhere(mode: LockRequest['mode']) {
  const { directory } = newProject();
  const holder = start(process.execPath, [
    '--import',
    'tsx',
    join(import.meta.dirname, 'lock-holder.ts'),
    directory,
    'pool a',
    mode,
  ]);
  onTestFinished(() => void holder.child.kill('SIGKILL'));
  await holder.printed(/held/);
  const canTake = (name: string, wanted: LockRequest['mode']) =>
    fileLocks(directory)
      .hold([{ name, mode: wanted }], AbortSignal.timeout(200), async () => true)
      .catch(() => false);
  return { holder, canTake, directory };
}

test("another process's exclusive lock excludes all, leaves another pool free, and dies with SIGKILL", async () => {
  const { holder, canTake } = await heldElsewhere('exclusive');
  expect([
    await canTake('pool a', 'shared'),
    await canTake('pool a', 'exclusive'),
    await canTake('pool b', 'exclusive'),
  ]).toEqual([false, false, true]);
  holder.child.kill('SIGKILL');
  await holder.finished;
  expect(await canTake('pool a', 'exclusive')).toBe(true);
});

test("another process's shared lock admits sharers only", async () => {
  const { canTake } = await heldElsewhere('shared');
  expect([await canTake('pool a', 'shared'), await canTake('pool a', 'exclusive')]).toEqual([true, false]);
});

test('locks are taken in sorted order, and an exclusive waiter is not overtaken', async () => {
  const order: string[] = [];
  const locks = namedLocks(async ({ name }) => {
    order.push(`take ${name}`);
    return () => {};
  });
  const { signal } = new AbortController();
  await locks.hold(
    [
      { name: 'b', mode: 'shared' },
      { name: 'a', mode: 'shared' },
    ],
    signal,
    async () => {},
  );
  expect(order.splice(0)).toEqual(['take a', 'take b']);

  const use = (label: string, mode: LockRequest['mode']) =>
    locks.hold([{ name: 'a', mode }], signal, async () => {
      order.push(`${label} in`);
      await tick();
      order.push(`${label} out`);
    });
  await Promise.all([use('1', 'shared'), use('2', 'shared'), use('3', 'exclusive'), use('4', 'shared')]);
  expect(order.filter((line) => !line.startsWith('take'))).toEqual([
    '1 in',
    '2 in',
    '1 out',
    '2 out',
    '3 in',
    '3 out',
    '4 in',
    '4 out',
  ]);
});

test('a lock holds after its folder is deleted, as when the image cache is cleared', async () => {
  const { canTake, directory } = await heldElsewhere('exclusive');
  rmSync(directory, { recursive: true });
  expect([await canTake('pool a', 'shared'), await canTake('pool b', 'shared')]).toEqual([false, true]);
});

test('a wait behind a holder of the same process ends at its own deadline, and keeps the queue intact', async () => {
  const locks = namedLocks(async () => () => {});
  const order: string[] = [];
  const hold = (ms: number, work: () => Promise<unknown>) =>
    locks.hold([{ name: 'pool', mode: 'exclusive' }], AbortSignal.timeout(ms), work);
  let last: Promise<unknown> | undefined;
  await hold(60_000, async () => {
    const impatient = [hold(40, tick), hold(10, tick)].map((wait) => expect(wait).rejects.toThrow('timeout'));
    last = hold(60_000, async () => order.push('last'));
    await Promise.all(impatient);
    order.push('first');
  });
  await last;
  expect(order).toEqual(['first', 'last']);
});
