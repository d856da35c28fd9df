import { once } from 'node:events';
import { expect, onTestFinished, test, vi } from 'vitest';
import { DEFAULT_TIMEOUTS_MS } from '../../../src/engine/desired/lifecycle.ts';
import { amended, Model, ref } from '../../support/model.ts';

/** `image` is fetched from its `flavor`, which is the id that the host assigns to `build`. */
function setUp(prepare = async (_) => {}) {
  const fetched = { sources: [], available: true };
  const model = new Model((kind) => {
    const read = {
      preparedFrom: ['flavor'],
      async prepare(context) {
        await prepare(context);
        fetched.sources.push(context.spec.flavor);
        if (!fetched.available) throw new Error('404');
      },
    };
    return kind.meta.name === 'model.unmarked' ? amended(kind, { read }) : kind;
  });
  const declare = (build = {}, image = {}, more = {}) =>
    model.declare({
      build: { kind: 'model.assigned', ...build },
      image: { kind: 'model.unmarked', flavor: ref('build.id'), ...image },
      vm: { flavor: ref('image.flavor'), depends_on: ['build'] },
      ...more,
    });
  return { model, declare, fetched };
}

test('an image whose source is unknown at plan is fetched once it is known, and before any other delete', async () => {
  const { model, declare, fetched } = setUp();
  await declare({}, {}, { unrelated: {} }).apply();
  const before = ['image', 'vm', 'unrelated'].map((name) => model.object(name));
  fetched.available = false;
  const { failures } = await declare({ flavor: 'new' }).tryApply();
  expect(failures).toMatchObject([{ address: 'image', action: 'prepare', message: '404' }]);
  expect(fetched.sources.at(-1)).toBe(model.object('build').id);
  expect(['image', 'vm', 'unrelated'].map((name) => model.object(name))).toEqual(before);

  fetched.available = true;
  expect(await model.apply()).toEqual(expect.arrayContaining(['delete vm', 'delete unrelated', 'make vm']));
  expect(await declare({ flavor: 'newer' }).apply()).toEqual([
    ...['delete build', 'make build'],
    ...['delete vm', 'delete image', 'make image', 'make vm'],
  ]);
  expect(await model.actions()).toEqual([]);
});

test('a plan is refused if the source cannot be known until the machine is gone', async () => {
  const { model, declare } = setUp();
  const vm = { flavor: ref('image.flavor'), base: ref('build') };
  await declare({ kind: 'model.chosen' }, {}, { vm }).apply();
  declare({ kind: 'model.chosen', flavor: 'new' }, {}, { vm });
  await expect(model.plan()).rejects.toThrow('vm must be deleted before the image of image can be fetched');
});

test('without timeouts.create, a fetch may take longer than a create', async () => {
  const { model, declare } = setUp(async ({ signal }) => {
    vi.advanceTimersByTime(2 * DEFAULT_TIMEOUTS_MS.create);
    signal.throwIfAborted();
  });
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'], shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  await declare().apply();
  expect(model.names()).toEqual(['build', 'image', 'vm']);
});

test('a fetch ends at timeouts.create, and nothing is deleted', async () => {
  let hangs = false;
  const { model, declare } = setUp(async ({ signal }) => {
    if (hangs) await once(signal, 'abort').then(() => signal.throwIfAborted());
  });
  await declare().apply();
  hangs = true;
  const { failures } = await declare({}, { flavor: 'new', timeouts: { create: '20ms' } }).tryApply();
  expect(failures).toMatchObject([{ address: 'image', message: 'fetching its image timed out after 20ms' }]);
  expect(model.names()).toEqual(['build', 'image', 'vm']);
});
