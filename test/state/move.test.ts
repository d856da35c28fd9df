import { expect, test } from 'vitest';
import { move } from '../../src/state/move.ts';
import { Model, ref } from '../support/model.ts';
import { write } from './store-suite.ts';

const web = { count: 2, name: `web${ref('index')}`, disk: 'small' };

async function applied() {
  const model = new Model();
  await model.declare({ web, user: { base: ref('web[0]') } }).apply();
  return model;
}

test('instances move with their parts and the edges to them, and nothing changes on the host', async () => {
  const model = await applied();
  await write(model.setting.store, { put: move(await model.records(), 'web', 'app') });
  const records = await model.records();
  expect(records.map(({ address, owner }) => `${address} ${owner ?? ''}`.trim()).sort()).toEqual([
    'app[0]',
    'app[0].disks["root"] app[0]',
    'app[1]',
    'app[1].disks["root"] app[1]',
    'user',
  ]);
  expect(records.find(({ address }) => address === 'user')?.edges).toMatchObject([{ address: 'app[0]' }]);
  expect(await model.declare({ app: web, user: { base: ref('app[0]') } }).actions()).toEqual([]);
  expect(await model.apply()).toEqual([]);
  expect((await model.records()).filter(({ address, markedAddress }) => address !== markedAddress)).toEqual([]);
});

test.each([
  ['web[0]', 'web[1]', 'the state already has web[1]'],
  ['web', 'app["a"]', 'is not an address'],
  ['user', 'my-user', '"my-user" is not an address'],
  ['user', 'user', 'it is already at user'],
  ['user', 'web[0].user', 'web[0] is a model.chosen, not a module'],
  ['web[0].disks["root"]', 'disk', 'is a part of web[0], and cannot leave it'],
])('%s does not move to %s', async (from, to, message) => {
  const records = await (await applied()).records();
  expect(() => move(records, from, to)).toThrow(message);
});
