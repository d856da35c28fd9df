import { expect, test, vi } from 'vitest';
import { amended, Model } from '../../support/model.ts';

test('a change that the host never answers is abandoned after its timeout, and other branches finish', async () => {
  const model = new Model();
  const timeouts = { create: '2s', update: '2s', delete: '2s' };
  await model.declare({ edited: { timeouts }, dropped: { timeouts } }).apply();
  const late: (() => unknown)[] = [];
  model.host.network = async ({ name, writes, land }) =>
    name === 'sound' || !writes ? land() : new Promise(() => late.push(land));
  model.declare({ edited: { timeouts, label: 'new' }, made: { timeouts }, sound: {} });
  const { failures, done } = await model.tryApply();
  expect(failures.map(({ message }) => message).sort()).toEqual(
    ['create', 'delete', 'update'].map((operation) => `the ${operation} timed out after 2s`),
  );
  expect(done).toEqual({ create: 1 });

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
