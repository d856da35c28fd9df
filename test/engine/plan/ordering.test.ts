import { expect, test } from 'vitest';
import type { Peers } from '../../../src/sdk/index.ts';
import { amended, Model, ref } from '../../support/model.ts';

const assigned = { kind: 'model.assigned' };

test('deletes follow the stored edges in reverse, after the manifest has dropped them', async () => {
  const model = new Model().declare({ c: { depends_on: ['b'] }, b: { depends_on: 'a' }, a: {} });
  expect(await model.apply()).toEqual(['make a', 'make b', 'make c']);
  expect(await model.declare({}).apply()).toEqual(['delete c', 'delete b', 'delete a']);
});

test('dependents of a large group are deleted first, after the group has changed, moved and left', async () => {
  const group = (count: number, more = {}) => ({ count, name: `a${ref('index')}`, ...more });
  const users = (on: string) => ({ count: 12, name: `b${ref('index')}`, depends_on: on });
  const model = new Model().declare({ b: users('a'), a: group(20) });
  await model.apply();
  await model.apply({ replace: ['a[9]'] });
  await model.declare({ b: users('z'), z: group(24, { moved_from: 'a' }) }).apply({ exclude: ['b[3]'] });
  const edges = async (address: string) => (await model.records()).find((one) => one.address === address)?.edges.length;
  expect([await edges('b[3]'), await edges('b[4]')]).toEqual([20, 24]);
  const deleted = (await model.declare({}).apply({ parallelism: 1 })).map((line) => line.slice('delete '.length));
  const isBefore = (user: string, index: number) => deleted.indexOf(user) < deleted.indexOf(`a${index}`);
  expect(deleted).toHaveLength(36);
  for (let user = 0; user < 12; user++)
    for (let index = 0; index < (user === 3 ? 20 : 24); index++) expect(isBefore(`b${user}`, index)).toBe(true);
});

test('stored edges are rewritten when nothing else changes', async () => {
  const model = new Model().declare({ a: {}, b: { depends_on: ['a'] } });
  await model.apply();
  expect(await model.declare({ a: { depends_on: ['b'] }, b: {} }).apply()).toEqual([]);
  expect(await model.apply({ destroy: true })).toEqual(['delete a', 'delete b']);
});

test('order is kept through an unchanged resource in the middle of a chain', async () => {
  const chain = (flavor: string) => ({ c: { flavor, depends_on: ['b'] }, b: { depends_on: ['a'] }, a: { flavor } });
  const model = new Model().declare(chain('x'));
  await model.apply();
  expect(await model.declare(chain('y')).apply()).toEqual(['delete c', 'delete a', 'make a', 'make c']);
});

test('a replacement is two operations: delete B, delete A, create A, create B', async () => {
  const model = new Model().declare({ a: {}, b: { base: ref('a') } });
  await model.apply();
  expect(await model.apply({ replace: ['a'] })).toEqual(['delete b', 'delete a', 'make a', 'make b']);
});

test('deleting a dependent comes before updating what it depended on', async () => {
  const model = new Model().declare({ a: { size: 1 }, b: { base: ref('a') } });
  await model.apply();
  model.fail('delete b');
  await model.declare({ a: { size: 2 } }).tryApply();
  expect(model.object('a').values.size).toBe(1);
  expect(await model.fail(undefined).apply()).toEqual(['delete b', 'edit a']);
});

test('a holder is detached before what it holds is replaced', async () => {
  const model = new Model().declare({ net: assigned, vm: { link: ref('net') } });
  await model.apply();
  expect(await model.apply({ replace: ['net'] })).toEqual(['detach vm', 'delete net', 'make net', 'edit vm']);
});

test('a holder that moves on is updated before what it held is deleted', async () => {
  const model = new Model().declare({ old: assigned, vm: { link: ref('old') } });
  await model.apply();
  expect(await model.declare({ next: assigned, vm: { link: ref('next') } }).apply()).toEqual([
    'make next',
    'edit vm',
    'delete old',
  ]);
});

test('a create that reuses the name of an object being deleted waits for that delete', async () => {
  const model = new Model().declare({ first: { name: 'x' }, user: { base: ref('first') } });
  await model.apply();
  expect(await model.declare({ second: { name: 'x' } }).apply()).toEqual(['delete user', 'delete x', 'make x']);
});

test('a failure skips its dependents without errors of their own, and other branches finish', async () => {
  const model = new Model().declare({ a: {}, b: { base: ref('a') }, c: {} }).fail('make a');
  const { failures, skipped } = await model.tryApply();
  expect(failures.map(({ address, step }) => `${address} ${step}`)).toEqual(['a make']);
  expect(skipped).toBe(1);
  expect(await model.statuses()).toEqual(['c ready']);
});

test('no more operations run at once than --parallelism allows', async () => {
  let [running, most] = [0, 0];
  const model = new Model((kind) =>
    amended(kind, {
      write: {
        async create(context) {
          most = Math.max(most, ++running);
          await kind.write.create(context);
          running--;
        },
      },
    }),
  );
  await model.declare({ many: { count: 12, name: `n${ref('index')}` } }).apply({ parallelism: 3 });
  expect(most).toBe(3);
});

test("a driver's hidden order crosses module borders, and is reversed for deletes", async () => {
  const after = (spec: { link?: unknown }, peers: Peers) =>
    peers
      .referringTo(spec.link, 'model.unmarked')
      .map(({ address }) => ({ address, reason: 'a subnet of its network' }));
  const model = new Model((kind) => (kind.meta.name === 'model.chosen' ? amended(kind, { plan: { after } }) : kind));
  model.write(
    {
      resources: { net: { ...assigned, name: 'net' }, subnet: { kind: 'model.unmarked', name: 'subnet', link: 'net' } },
      outputs: { id: ref('net.id') },
    },
    'net/vmctl.yaml',
  );
  model.write(
    { variables: { net: {} }, resources: { port: { kind: 'model.chosen', name: 'port', link: ref('vars.net') } } },
    'node/vmctl.yaml',
  );
  model.write({
    resources: {
      node: { kind: 'module', source: './node', inputs: { net: ref('net.id') } },
      net: { kind: 'module', source: './net' },
    },
  });
  expect(await model.apply()).toEqual(['make net', 'make subnet', 'make port']);
  expect(await model.actions()).toEqual([]);
  expect(await model.apply({ destroy: true })).toEqual(['delete port', 'delete subnet', 'delete net']);
});

test('--target takes what it needs, and --exclude drops what needs it', async () => {
  const model = new Model().declare({ a: {}, b: { base: ref('a') }, c: { base: ref('b') }, d: {} });
  expect(await model.actions({ target: ['b'] })).toEqual(['create a', 'create b']);
  expect(await model.actions({ exclude: ['b'] })).toEqual(['create a', 'create d']);
  await model.apply();
  expect(await model.actions({ destroy: true, target: ['b'] })).toEqual(['delete b', 'delete c']);
  expect(await model.actions({ destroy: true, exclude: ['b'] })).toEqual(['delete c', 'delete d']);
  await expect(model.plan({ target: ['e'] })).rejects.toThrow('--target e matches no resource');
});

test('nothing is deleted until every create has what it needs', async () => {
  let available = true;
  const prepare = async () => {
    if (!available) throw new Error('404');
  };
  const model = new Model((kind) =>
    kind.meta.name === 'model.unmarked' ? amended(kind, { read: { prepare } }) : kind,
  );
  await model.declare({ image: { kind: 'model.unmarked' }, old: {} }).apply();
  available = false;
  const { failures } = await model.declare({ image: { kind: 'model.unmarked', flavor: 'new' }, fresh: {} }).tryApply();
  expect(failures).toMatchObject([{ address: 'image', message: '404' }]);
  expect(model.names()).toEqual(['fresh', 'image', 'old']);
});

test('--parallelism also bounds the rewriting of marks after a move', async () => {
  let [running, most] = [0, 0];
  const mark = async () => {
    most = Math.max(most, ++running);
    await new Promise((resolve) => setTimeout(resolve, 5));
    running--;
  };
  const model = new Model((kind) => amended(kind, { write: { rewriteMark: ({ step }) => step('mark', mark) } }));
  const fields = { count: 6, name: `n${ref('index')}` };
  await model.declare({ old: fields }).apply();
  await model.declare({ moved: { ...fields, moved_from: 'old' } }).apply({ parallelism: 2 });
  expect(most).toBeOneOf([1, 2]);
});

test('create_before_destroy is stored, so it still orders a delete once the manifest has dropped it', async () => {
  const model = new Model();
  await model.declare({ a: { size: 1 }, b: { depends_on: 'a', lifecycle: { create_before_destroy: true } } }).apply();
  const { operations } = await model.declare({ a: { size: 2 } }).plan();
  const awaited = (type: string, address: string) =>
    [...(operations.find((item) => item.type === type && item.address === address)?.waitsFor ?? [])].length;
  expect((await model.records()).find(({ address }) => address === 'b')?.lifecycle.createFirst).toBe(true);
  expect(awaited('put', 'a')).toBe(0);
  expect(await model.apply()).toEqual(expect.arrayContaining(['edit a', 'delete b']));
});

test('a dependent is detached before the object that it depends on', async () => {
  const resources = (flavor) => ({
    net: { kind: 'model.assigned', flavor },
    router: { link: ref('net') },
    address: { link: ref('net'), depends_on: ['router'] },
  });
  const model = new Model().declare(resources('a'));
  await model.apply();
  const writes = await model.declare(resources('b')).apply({ parallelism: 1 });
  expect(writes.slice(0, 3)).toEqual(['detach address', 'detach router', 'delete net']);
});
