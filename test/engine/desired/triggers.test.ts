import { expect, test } from 'vitest';
import { newCanary } from '../../state/canary.ts';
import { Model, ref } from '../../support/model.ts';

test('a sensitive replace_on is kept as a digest, which changes only with the value', async () => {
  const model = new Model();
  const declare = (sensitive: boolean) =>
    model.declare({ a: { lifecycle: { replace_on: [ref('vars.key')] } } }, { variables: { key: { sensitive } } });
  model.variables.key = newCanary();
  await declare(false).apply();
  expect(await declare(true).apply()).toEqual([]);
  const digested = await model.setting.store.read();
  expect(JSON.stringify(digested)).not.toContain(model.variables.key);
  await model.apply();
  expect(await model.setting.store.read()).toEqual(digested);
  model.variables.key = newCanary();
  expect(await model.apply()).toEqual(['delete a', 'make a']);
  expect(await declare(false).actions()).toEqual([]);
});
