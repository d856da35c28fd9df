import { expect, test } from 'vitest';
import { amended, Model, ref } from '../../support/model.ts';

async function applied() {
  const outputs = { a: ref('a.serial'), b: ref('vars.word + b.name'), fixed: ref('vars.word') };
  const model = new Model().declare({ a: {}, b: {} }, { variables: { word: {} }, outputs });
  model.variables.word = 'kept';
  await model.apply();
  delete model.variables.word;
  return Object.assign(model, { left: async () => Object.keys((await model.setting.store.read()).outputs) });
}

test('a partial destroy keeps the outputs of what stays', async () => {
  const model = await applied();
  await model.apply({ destroy: true, target: ['b'] });
  expect(await model.left()).toEqual(['a', 'fixed']);
  await model.apply({ destroy: true });
  expect(await model.left()).toEqual([]);
});

test('a destroy that finds everything gone leaves no outputs', async () => {
  const model = await applied();
  model.host.objects.clear();
  await model.apply({ destroy: true });
  expect(await model.left()).toEqual([]);
});

test('an attribute that a kind reads by its spec is up to date after an update', async () => {
  const model = new Model((kind) =>
    amended(kind, {
      meta: { rules: { ...kind.meta.rules, size: { effect: 'live', affects: ['serial'] } } },
      read: {
        async observe(host, object) {
          const seen = await kind.read.observe(host, object);
          return seen && { ...seen, attributes: { serial: `size ${object.spec.size}` } };
        },
      },
    }),
  );
  const outputs = { serial: ref('a.serial') };
  await model.declare({ a: { size: 1 } }, { outputs }).apply();
  const result = await model.declare({ a: { size: 2 } }, { outputs }).tryApply();
  expect(result.outputs.serial.value).toBe('size 2');
});
