/** Modules, providers, lookups, moves and `self`, through the real engine against the model host. */

import { expect, test } from 'vitest';
import * as z from 'zod';
import { amended, Model, ref } from '../../support/model.ts';

const thing = (name: string, fields = {}) => ({ kind: 'model.chosen', name, ...fields });
const call = (source: string, inputs = {}, keys = {}) => ({ kind: 'module', source, inputs, ...keys });
const names = (host) => [...host.objects.values()].map(({ name }) => name).sort();
const NODE = {
  variables: { name: {}, base: { default: null } },
  resources: { vm: thing(ref('vars.name'), { base: ref('vars.base') }) },
  outputs: { vm: ref('vm') },
};

test('for_each follows keys, pairs resources by key, and when sees each', async () => {
  const model = new Model();
  const declare = (sizes: object) =>
    model.declare(
      {
        disk: {
          for_each: ref('locals.sizes'),
          when: ref('each.value > 0'),
          name: 'd-${{ each.key }}',
          size: ref('each.value'),
        },
        vm: { for_each: ref('disk'), name: 'v-${{ each.key }}', base: ref('each.value') },
      },
      { locals: { sizes } },
    );
  await declare({ a: 1, 'b c': 2, d: 3, none: 0 }).apply();
  expect(model.names()).toEqual(['d-a', 'd-b c', 'd-d', 'v-a', 'v-b c', 'v-d']);
  expect(await declare({ d: 3, a: 1 }).apply()).toEqual(['delete v-b c', 'delete d-b c']);
});

test('keys and connection settings must be known at plan, and the error says so', async () => {
  const model = new Model().declare({ a: {}, b: { for_each: [ref('a.serial')] } });
  await expect(model.plan()).rejects.toThrow(
    'for_each is not known until apply, but instance keys must be known at plan',
  );
  model.write({ providers: { model: { host: ref('a.hex') } }, resources: { a: { kind: 'local.random' } } });
  await expect(model.plan()).rejects.toThrow('host is not known until apply, but connection settings must be known');
});

test('a module is no barrier: two can feed each other, and edges join the resources inside', async () => {
  const model = new Model()
    .write(
      {
        variables: { peer: {}, tag: {} },
        resources: { first: thing('${{ vars.tag }}1'), second: thing('${{ vars.tag }}2', { base: ref('vars.peer') }) },
        outputs: { first: ref('first.id') },
      },
      'm/vmctl.yaml',
    )
    .write({
      resources: { a: call('m', { tag: 'a', peer: ref('b.first') }), b: call('m', { tag: 'b', peer: ref('a.first') }) },
    });
  const { decisions } = await model.plan();
  expect([...decisions.get('a.second').desired.dependencies.keys()]).toEqual(['b.first']);
  await model.apply();
  expect(model.object('a2').holds.base).toBe(model.object('b1').id);
  expect((await model.actions({ replace: ['b.first'] })).sort()).toEqual(['replace a.second', 'replace b.first']);
});

test('depends_on reaches into a module and out of one', async () => {
  const model = new Model().write(NODE, 'node/vmctl.yaml').write({
    resources: {
      last: thing('last', { depends_on: 'm' }),
      m: call('node', { name: 'm${{ index }}' }, { count: 2, depends_on: ['first'] }),
      first: thing('first'),
    },
  });
  const log = await model.apply();
  expect([log.length, log[0], log[3]]).toEqual([4, 'make first', 'make last']);
});

test.each(['hosts["${{ each.value }}"]', 'hosts[${{ each.value }}]', ref('hosts[each.value]')])(
  "repeated providers are chosen by %s, and a module's resources follow",
  async (provider) => {
    const model = new Model().write(NODE, 'node/vmctl.yaml').write({
      providers: { hosts: { driver: 'model', for_each: ['main', 'other'], host: ref('each.key') } },
      resources: { m: call('node', { name: ref('each.key') }, { for_each: { a: 'main', b: 'other' }, provider }) },
    });
    await model.apply();
    expect([names(model.host), names(model.other)]).toEqual([['a'], ['b']]);
    await model.write({ resources: {} }).apply();
    expect([names(model.host), names(model.other)]).toEqual([[], []]);
  },
);

test.each([
  ['a new key', { old: thing('a') }, { fresh: thing('a', { moved_from: 'old' }) }],
  ['count to for_each', { vm: thing('a', { count: 1 }) }, { vm: thing('a', { for_each: ['k'], moved_from: 'vm[0]' }) }],
  [
    'every instance',
    { old: thing('a${{ index }}', { count: 2 }) },
    { fresh: thing('a${{ index }}', { count: 2, moved_from: 'old' }) },
  ],
  [
    'a renamed module',
    { old: call('node', { name: 'a' }) },
    { fresh: call('node', { name: 'a' }, { moved_from: 'old' }) },
  ],
  ['out of a module', { m: call('node', { name: 'a' }) }, { vm: thing('a', { moved_from: 'm.vm' }) }],
  ['into a module, said inside', { old: thing('a') }, { m: call('moving') }],
  [
    'into a module, said on its call',
    { old: thing('a') },
    { m: call('node', { name: 'a' }, { moved_from: { vm: 'old' } }) },
  ],
  [
    'with its parts',
    { old: thing('a', { disk: 'x' }) },
    { fresh: thing('a', { disk: 'x', moved_from: ['older', 'old'] }) },
  ],
])('moved_from, %s, changes nothing on the host', async (_, before, after) => {
  const model = new Model()
    .write(NODE, 'node/vmctl.yaml')
    .write({ resources: { vm: thing('a', { moved_from: 'old' }) } }, 'moving/vmctl.yaml');
  await model.write({ resources: before }).apply();
  const ids = [...model.host.objects.keys()];
  const actions = await model.write({ resources: after }).actions();
  expect(new Set(actions.map((action) => action.split(' ')[0]))).toEqual(new Set(['move']));
  await model.apply();
  expect([[...model.host.objects.keys()], await model.actions()]).toEqual([ids, []]);
});

test('a lookup finds exactly one object, and leaves it alone', async () => {
  const owner = new Model().declare({ a: { size: 1, flavor: 'x' }, b: { size: 2, flavor: 'x' } });
  await owner.apply();
  const model = new Model();
  for (const [id, object] of owner.host.objects) model.host.objects.set(id, object);
  const declare = (lookup: object) =>
    model.write({
      resources: {
        found: { kind: 'model.chosen', lookup },
        vm: thing('vm', { base: ref('found'), size: ref('found.size') }),
      },
    });
  await expect(declare({ flavor: 'x' }).plan()).rejects.toThrow('2 objects match this lookup');
  await expect(declare({ name: 'c' }).plan()).rejects.toThrow('no model.chosen matches this lookup');
  expect(await declare({ flavor: 'x', size: 2 }).apply()).toEqual(['make vm']);
  expect(model.object('vm')).toMatchObject({ holds: { base: model.object('b').id }, values: { size: 2 } });
  expect(await model.apply({ destroy: true })).toEqual(['delete vm']);
});

test('a lookup whose fields are unknown at plan is made at apply', async () => {
  const model = new Model().write({
    resources: {
      vm: thing('vm', { base: ref('again'), size: ref('again.size') }),
      again: { kind: 'model.chosen', lookup: { id: ref('found.id') } },
      found: { kind: 'model.chosen', lookup: { id: ref('made.id') } },
      shown: { kind: 'model.chosen', lookup: { id: ref('vm.id') } },
      made: thing('made', { size: 7 }),
    },
    outputs: { name: ref('shown.name') },
  });
  const { outputs } = await model.tryApply();
  expect(model.object('vm')).toMatchObject({ holds: { base: model.object('made').id }, values: { size: 7 } });
  expect([outputs.name.value, await model.actions()]).toEqual(['vm', []]);
  expect(await model.apply({ destroy: true })).toEqual(['delete vm', 'delete made']);
});

test('self is the resource as it was made, and leaves the next plan empty', async () => {
  const seen = [];
  const model = new Model((kind) =>
    amended(kind, {
      meta: {
        schema: kind.meta.schema.extend({ provision: z.array(z.string()).optional() }),
        rules: { ...kind.meta.rules, provision: 'none' },
      },
      readiness: {
        waits: (spec) => !!spec.provision,
        ready: async ({ withSelf }) => void seen.push((await withSelf()).provision),
      },
    }),
  );
  await model.declare({ a: {}, vm: { provision: ['${{ self.name }} ${{ self.serial }} ${{ a.serial }}'] } }).apply();
  expect(seen).toEqual([[`vm serial-${model.object('vm').id} serial-${model.object('a').id}`]]);
  expect(await model.actions()).toEqual([]);
});

test("when leaves an item out of a resource's list without evaluating it, and is checked like any other", async () => {
  const items = z.array(z.strictObject({ name: z.string(), size: z.int(), data: z.unknown().optional() }));
  const model = new Model((kind) =>
    amended(kind, { meta: { schema: kind.meta.schema.extend({ items: items.optional() }) } }),
  );
  const data = [{ when: false }];
  const declare = (when) =>
    model.declare({
      a: {},
      vm: {
        for_each: { big: { size: 9 }, small: {} },
        name: ref('each.key'),
        items: [
          { when, name: 'extra', size: ref('each.value.size') },
          { name: 'root', size: 1, data },
        ],
      },
    });
  await expect(declare(ref('a.serial > 0')).plan()).rejects.toThrow('when is not known until apply');
  await expect(declare('maybe').plan()).rejects.toThrow('when must be a boolean, not');
  await declare(ref('has(each.value.size)')).apply();
  const root = { name: 'root', size: 1, data };
  expect(Object.fromEntries((await model.records()).map(({ address, spec }) => [address, spec.items]))).toEqual({
    'vm["big"]': [{ name: 'extra', size: 9 }, root],
    'vm["small"]': [root],
  });
  expect(await model.actions()).toEqual([]);
});
