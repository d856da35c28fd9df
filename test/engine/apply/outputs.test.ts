import { expect, test } from 'vitest';
import { Model, ref } from '../../support/model.ts';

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
