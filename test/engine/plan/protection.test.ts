import { expect, test } from 'vitest';
import { Model } from '../../support/model.ts';

const protect = { lifecycle: { protect: true } };
const partOf = (model: Model) => model.object('vm').holds.part;

test.each(['protect', 'retain'])(
  '%s neither blocks nor leaks the disk of a machine whose first create failed',
  async (flag) => {
    const model = new Model().declare({ vm: { disk: 'x', lifecycle: { [flag]: true } } });
    await model.fail('fill vm').tryApply();
    await model.fail(undefined).apply();
    expect(model.names()).toEqual(['part', 'vm']);
  },
);

test('the disk of a vanished machine stays protected when defining it again fails', async () => {
  const model = new Model().declare({ vm: { disk: 'x', ...protect } });
  await model.apply();
  model.host.objects.delete(model.object('vm').id);
  await model.fail('fill vm').tryApply();
  await expect(model.plan({ replace: ['vm'] })).rejects.toThrow('vm.disks["root"]: it is protected');
  expect(await model.fail(undefined).apply()).toEqual(['delete vm', 'make vm']);
});

test('protect stops the replacement of a volume whose delete never took effect', async () => {
  const model = new Model().declare({ data: { kind: 'model.unmarked' } });
  await model.apply();
  await model.crash(0, true, { destroy: true });
  model.declare({ data: { kind: 'model.unmarked', flavor: 'other', ...protect } });
  await expect(model.plan()).rejects.toThrow('it is protected');
  expect(await model.declare({ data: { kind: 'model.unmarked', ...protect } }).apply()).toEqual(['edit data']);
});

test('destroy honours protect on a resource that has just moved', async () => {
  const model = new Model().declare({ old: { name: 'vm' } });
  await model.apply();
  model.declare({ next: { name: 'vm', moved_from: 'old', ...protect } });
  await expect(model.actions({ destroy: true })).rejects.toThrow('protected');
});

test.each([
  ['moved_from', { next: { name: 'vm', disk: 'x', moved_from: 'old' } }],
  ['a new count', { old: { name: 'vm', disk: 'x', count: 1 } }],
])('the disks of a vanished machine follow %s', async (_, resources) => {
  const model = new Model().declare({ old: { name: 'vm', disk: 'x' } });
  await model.apply();
  const before = partOf(model);
  model.host.objects.delete(model.object('vm').id);
  expect(await model.declare(resources).apply()).toEqual(['make vm']);
  expect(partOf(model)).toBe(before);
});
