import { expect, test } from 'vitest';
import { recoverState } from '../../../src/engine/index.ts';
import { amended, Model } from '../../support/model.ts';
import { contextOf } from './support.ts';

const LOST = 'the-lost-lineage';

/** An empty state, and a host with one object that a lost state marked. */
function afterLoss() {
  const mark = { state: LOST, address: 'a', token: 'token' };
  const model = new Model((kind) =>
    amended(kind, {
      read: { search: async (...args) => ((await kind.read.search?.(...args)) ?? []).map((it) => ({ ...it, mark })) },
    }),
  ).declare({ a: {} });
  model.host.add({ id: 'id-of-a', kind: 'model.chosen', name: 'a', values: {}, holds: {}, whole: true }, true);
  return { model, recover: (confirm) => recoverState(contextOf(model), { show() {}, confirm }) };
}

test('a new state takes the lineage of the marks', async () => {
  const { model, recover } = afterLoss();
  await recover(async () => {});
  expect(await model.setting.store.read()).toMatchObject({ lineage: LOST, objects: [{ address: 'a', id: 'id-of-a' }] });
});

test('nothing is recorded if the state changes while the user is asked', async () => {
  const { model, recover } = afterLoss();
  await expect(recover(() => model.declare({ b: {} }).apply())).rejects.toThrow('the state changed meanwhile');
  expect(await model.statuses()).toEqual(['b ready']);
});
