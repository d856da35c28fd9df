import { EventEmitter, once } from 'node:events';
import { setTimeout as pause } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { GRACE_MS } from '../../../src/util/wait.ts';
import { amended, Model } from '../../support/model.ts';

test('a change that the host never answers is abandoned after its timeout, and other branches finish', async () => {
  const model = new Model();
  const timeouts = { create: '2s', update: '2s', delete: '2s' };
  await model.declare({ edited: { timeouts }, dropped: { timeouts }, sound: {} }).apply();
  const late: (() => unknown)[] = [];
  model.host.network = async ({ name, writes, land }) =>
    name === 'sound' || !writes ? land() : new Promise(() => late.push(land));
  // An update needs none of the locks that the abandoned create keeps.
  model.declare({ edited: { timeouts, label: 'new' }, made: { timeouts }, sound: { label: 'new' } });
  const { failures, done } = await model.tryApply();
  expect(failures.map(({ message }) => message).sort()).toEqual(
    ['create', 'delete', 'update'].map((operation) => `the ${operation} timed out after 2s`),
  );
  expect(done).toEqual({ update: 1 });

  // The calls complete after the run has ended.
  for (const land of late) land();
  await model.fail(undefined).apply();
  expect([model.names(), await model.actions()]).toEqual([['edited', 'made', 'sound'], []]);
});

test('an operation that goes on after it was abandoned can start no step, and record no note', async () => {
  const create = vi.fn((_context) => new Promise(() => {}));
  const model = new Model((kind) => amended(kind, { write: { create } }));
  await model.declare({ a: { timeouts: { create: '10ms' } } }).tryApply();
  const [[context]] = create.mock.calls;
  await expect(context.step('late', expect.unreachable)).rejects.toThrow('timed out');
  await expect(context.note({ late: true })).rejects.toThrow('timed out');
  expect(await model.records()).toEqual([]);
});

test('an abandoned step keeps its locks while it runs, and gives them up when the run ends', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'], shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  const lock = (name) => [{ name, mode: 'exclusive' }];
  const both = (context, work) => context.withLocks(lock('outer'), () => context.step('edit', work, lock('inner')));
  const events: string[] = [];
  const running = new EventEmitter();
  const started = once(running, 'started');
  const slow = async () => {
    running.emit('started');
    await vi.advanceTimersByTimeAsync(60_000 + GRACE_MS);
    await pause(100);
    events.push('slow ended');
  };
  const frozen = async () => {
    await vi.advanceTimersByTimeAsync(60_000 + GRACE_MS);
    await new Promise(() => {});
  };
  const takeLock = (context) =>
    started.then(() => context.withLocks(lock(context.spec.name), async () => events.push('locked')));
  const acts = {
    slow: (context) => both(context, slow),
    frozen: (context) => both(context, frozen),
    outer: takeLock,
    inner: takeLock,
    next: (context) => both(context, async () => {}),
  };
  const model = new Model((kind) => {
    const create = (context) => acts[context.spec.name](context).then(() => kind.write.create(context));
    return amended(kind, { write: { create } });
  });
  const timeouts = { create: '1m' };
  const failed = async () => (await model.tryApply()).failures.map(({ address }) => address);
  model.declare({ slow: { timeouts }, outer: {}, inner: {} });
  expect(await failed()).toEqual(['slow']);
  expect(events).toEqual(['slow ended', 'locked', 'locked']);
  model.declare({ frozen: { timeouts } });
  expect(await failed()).toEqual(['frozen']);
  model.declare({ next: {} });
  expect(await failed()).toEqual([]);
});
