import { expect, test } from 'vitest';
import { Unknown } from '../../../src/model/value.ts';
import { amended, Model, ref } from '../../support/model.ts';

test('an unknown is neither null nor absent, and never reaches state', async () => {
  const model = new Model().declare(
    { a: {}, b: { label: `of ${ref('a.serial')}`, flavor: ref('null') } },
    { outputs: { serial: ref('a.serial') } },
  );
  const { fields = [] } = (await model.plan()).changes[1] ?? {};
  expect(fields.map(({ path, after }) => [path, after])).toEqual([
    ['name', 'b'],
    ['label', expect.any(Unknown)],
  ]);
  await model.apply();
  const serial = `serial-${model.object('a').id}`;
  expect((await model.records()).find(({ address }) => address === 'b')?.spec).toEqual({
    name: 'b',
    label: `of ${serial}`,
  });
  expect((await model.setting.store.read()).outputs.serial?.value).toBe(serial);
});

test('instance keys and connection settings must be known at plan', async () => {
  await expect(new Model().declare({ a: {}, b: { count: ref('size(a.serial)') } }).plan()).rejects.toThrow(
    'instance keys must be known at plan',
  );
  const providers = { model: {}, far: { driver: 'model', host: ref('a.serial') } };
  await expect(new Model().declare({ a: {} }, { providers }).plan()).rejects.toThrow(
    'connection settings must be known at plan',
  );
});

test('a step is checked again once its inputs are known', async () => {
  const { failures } = await new Model().declare({ a: {}, b: { size: ref('a.serial') } }).tryApply();
  expect(failures).toMatchObject([{ address: 'b', message: expect.stringContaining('size must be a number') }]);
});

test('an update never turns into a replacement, whatever happened since the plan', async () => {
  const model = new Model().declare({ a: { size: 1, flavor: 'x' } });
  await model.apply();
  const onPlan = () => Object.assign(model.object('a').values, { flavor: 'y' });
  const { failures } = await model.declare({ a: { size: 2, flavor: 'x' } }).tryApply({ onPlan });
  expect(failures).toMatchObject([{ message: 'flavor now needs more than the plan announced' }]);
  expect(model.object('a').values.size).toBe(1);
});

test('a value that was known at plan must still hold at apply', async () => {
  let serial = 'planned';
  const model = new Model((kind) =>
    amended(kind, {
      read: {
        observe: async (host, object) => {
          const found = await kind.read.observe(host, object);
          return found && { ...found, attributes: { serial } };
        },
      },
    }),
  );
  await model.declare({ a: { size: 1 } }).apply();
  const onPlan = () => {
    serial = 'other';
  };
  const { failures } = await model
    .declare({ a: { size: 2 }, b: {}, c: { label: ref('a.serial'), base: ref('b') } })
    .tryApply({ onPlan });
  expect(failures).toMatchObject([{ address: 'c', message: 'label is not what the plan expected' }]);
});

test('what the host rewrites or adds is no drift, and a dropped field is removed', async () => {
  const model = new Model().declare({ a: { label: 'Mixed' } });
  await model.apply();
  model.object('a').values.size = 3;
  expect(await model.actions()).toEqual([]);
  const { changes } = await model.declare({ a: {} }).plan();
  expect(changes[0]?.fields).toMatchObject([{ path: 'label', before: 'MIXED', after: null }]);
});

test('a record of an older version is upgraded without a call, and one of a newer version is refused', async () => {
  let upgraded = false;
  const upgrades = [(spec: object) => ({ ...spec, secret: 'default' })];
  const model = new Model((kind) => ({
    ...kind,
    meta: Object.defineProperty({ ...kind.meta }, 'upgrades', { get: () => (upgraded ? upgrades : undefined) }),
  }));
  await model.declare({ a: {} }).apply();
  upgraded = true;
  expect(await model.declare({ a: { secret: 'default' } }).apply()).toEqual([]);
  expect(await model.records()).toMatchObject([{ version: 2 }]);
  upgraded = false;
  await expect(model.plan()).rejects.toThrow('a was recorded by a newer vmctl');
});

test('a kind can look at its own parts, alike at plan and at apply', async () => {
  const model = new Model((kind) =>
    amended(kind, {
      plan: {
        expand(spec, tools) {
          const expanded = kind.plan?.expand?.(spec, tools) ?? spec;
          return expanded.part ? { ...expanded, label: tools.target(expanded.part)?.spec.flavor } : expanded;
        },
      },
    }),
  );
  await model.declare({ vm: { disk: 'x' } }).apply();
  expect([model.object('vm').values.label, await model.actions()]).toEqual(['X', []]);
});
