import { expect, test } from 'vitest';
import { Model, ref } from '../../support/model.ts';

const net = { kind: 'model.assigned', name: 'net' };
const found = (fields = {}) => ({ kind: 'model.assigned', lookup: { name: 'net' }, ...fields });
const vm = { kind: 'model.chosen', name: 'vm', link: ref('found') };

test.each([{ depends_on: 'net' }, { lookup: { name: ref('net.name') } }])(
  'a lookup waits for what it depends on to be made: %o',
  async (fields) => {
    const model = new Model().write({ resources: { net, found: found(fields), vm }, outputs: { id: ref('found.id') } });
    await model.fail('make net').tryApply();
    const { diagnostics, outputs } = await model.tryApply();
    expect([diagnostics, outputs]).toEqual([[], {}]);
    expect(await model.fail(undefined).apply()).toEqual(['make net', 'make vm']);
    expect(model.object('vm').holds.link).toBe(model.object('net').id);
    expect(await model.actions()).toEqual([]);

    await model.apply({ replace: ['net'] });
    expect(model.object('vm').holds.link).toBe(model.object('net').id);
    expect(await model.actions()).toEqual([]);
  },
);

test('a resource that becomes a lookup is not deleted from under it', async () => {
  const model = new Model().write({ resources: { found: net } });
  await model.apply();
  await expect(model.write({ resources: { found: found() } }).plan()).rejects.toMatchObject({
    diagnostics: [
      { message: 'this lookup finds found, which the plan deletes', remedy: expect.stringContaining('state rm') },
    ],
  });
  await model.write({ resources: { found: { ...net, lifecycle: { retain: true } } } }).apply();
  expect(await model.write({ resources: { found: found() } }).apply()).toEqual([]);
  expect([model.names(), await model.statuses()]).toEqual([['net'], []]);
});

test('a lookup that finds what the plan replaces is told to wait for it', async () => {
  const model = new Model().write({ resources: { net } });
  await model.apply();
  await expect(model.write({ resources: { net, found: found() } }).plan({ replace: ['net'] })).rejects.toMatchObject({
    diagnostics: [
      { message: 'this lookup finds net, which the plan replaces', remedy: expect.stringContaining('depends_on') },
    ],
  });
});

test('replace_on follows the object that a lookup finds, and changes nothing until it finds another', async () => {
  const model = new Model();
  const plant = (id: string) => model.host.add({ id, ...net, values: {}, holds: {}, whole: true }, false);
  plant('first');
  model.write({ resources: { found: found(), vm: { ...vm, link: null, lifecycle: { replace_on: ['found'] } } } });
  await model.apply();
  expect(await model.actions()).toEqual([]);
  model.host.delete('first');
  plant('second');
  expect(await model.actions()).toEqual(['replace vm']);
});
