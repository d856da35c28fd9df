/** An apply does what the plan announced and no more, whatever has happened on the host in between. */
import { expect, test, vi } from 'vitest';
import { findDrift } from '../../../src/engine/actions/drift.ts';
import { claim } from '../../../src/sdk/index.ts';
import { amended, Model, ref } from '../../support/model.ts';
import { sessionOf } from '../../support/session.ts';

vi.mock(import('../../../src/util/wait.ts'), async (original) => ({ ...(await original()), sleep: async () => {} }));

/** Deleting an object loses nothing but its extras. */
async function withExtras(extras, fields = {}) {
  const adjust = (kind) => amended(kind, { meta: { removal: 'restart' }, read: { extras: async () => extras } });
  const model = new Model(adjust).declare({ vm: fields });
  await model.apply();
  return model;
}

test.each([
  ['a delete', {}],
  ['a replacement', { vm: { flavor: 'new' } }],
])('%s lists the extras that go with the object, and counts as data loss', async (_, resources) => {
  const model = await withExtras([{ what: 'snapshot "a"' }, { what: 'TPM', own: true }, { what: 'x', stays: true }]);
  const { changes } = await model.declare(resources).plan();
  expect(changes).toMatchObject([{ impact: 'data-loss', extras: ['snapshot "a"', 'TPM'] }]);
  expect(await model.apply()).toContain('delete vm');
});

test('an edit, or a delete that retain turns into forgetting, loses no extras', async () => {
  const model = await withExtras([{ what: 'snapshot "a"' }], { lifecycle: { retain: true } });
  const impacts = async () => (await model.plan()).changes.map(({ impact, extras }) => [impact, extras]);
  model.declare({ vm: { size: 1, lifecycle: { retain: true } } });
  expect(await impacts()).toEqual([['live', undefined]]);
  model.declare({});
  expect(await impacts()).toEqual([['none', undefined]]);
});

test.each(['plan', 'shut down'])('a snapshot that is taken after the %s stops the delete', async (moment) => {
  const extras = [];
  const model = await withExtras(extras, { running: true });
  const at = (now) => now === moment && extras.length === 0 && extras.push({ what: 'snapshot "late"' });
  model.host.network = async ({ verb, land }) => [at(verb), land()][1];
  const { failures } = await model.declare({}).tryApply({ onPlan: () => at('plan') });
  expect(failures).toMatchObject([{ message: expect.stringContaining('has gained snapshot "late"') }]);
  expect(model.names()).toEqual(['vm']);
  expect((await model.plan()).changes).toMatchObject([{ impact: 'data-loss', extras: ['snapshot "late"'] }]);
  expect(await model.apply()).toContain('delete vm');
});

test('only strict drift reports what others added, and never what the object made itself', async () => {
  const model = await withExtras([{ what: 'disk "vdb"' }, { what: 'TPM', own: true }]);
  expect((await findDrift(await sessionOf(model), {})).changes).toEqual([]);
  expect((await findDrift(await sessionOf(model), { strict: true })).changes).toMatchObject([
    { extras: ['disk "vdb"'] },
  ]);
});

test('drift between plan and apply is repaired if it is live, but not past --deny', async () => {
  const model = new Model().declare({ vm: { size: 1 } });
  await model.apply();
  const onPlan = () => Object.assign(model.object('vm').values, { size: 9 });
  const { failures } = await model.declare({ vm: { size: 1, wipe: true } }).tryApply({ onPlan, deny: ['live'] });
  expect(failures).toMatchObject([{ message: 'size now needs more than the plan announced' }]);
  model.object('vm').values.size = 1;
  await model.apply({ onPlan, deny: ['restart'] });
  expect(model.object('vm').values.size).toBe(1);
});

test('agreeing to one loss of data is not agreeing to another', async () => {
  const costly = (kind) =>
    amended(kind, { meta: { rules: { ...kind.meta.rules, size: 'data-loss', shared: 'data-loss' } } });
  const model = new Model(costly).declare({ vm: { size: 1, shared: 'a' } });
  await model.apply();
  const onPlan = () => Object.assign(model.object('vm').values, { shared: 'b' });
  const { failures } = await model.declare({ vm: { size: 2, shared: 'a' } }).tryApply({ onPlan });
  expect(failures).toMatchObject([{ message: 'shared now needs more than the plan announced' }]);
});

/** The host stores no size over 10. */
function clamping() {
  const model = new Model();
  model.host.network = async ({ land }) => {
    const result = land();
    for (const { values } of model.host.objects.values()) if (Number(values.size) > 10) values.size = 10;
    return result;
  };
  return model;
}

test.each(['create', 'update'])('a value that the host drops in a %s fails the apply, and is named', async (action) => {
  const model = clamping();
  if (action === 'update') await model.declare({ vm: { size: 1 } }).apply();
  const { failures, skipped } = await model.declare({ vm: { size: 11 }, next: { depends_on: 'vm' } }).tryApply();
  expect(failures).toMatchObject([{ action, message: 'the host did not take size (it has 10, not 11)' }]);
  expect([skipped, await model.statuses()]).toEqual([1, ['vm ready']]);
  expect(await model.declare({ vm: { size: 10 } }).actions()).toEqual([]);
});

test('a secret value that the host drops is not shown', async () => {
  const { failures } = await clamping()
    .declare({ vm: { size: ref('sensitive(11)') } })
    .tryApply();
  expect(failures).toMatchObject([{ message: 'the host did not take size' }]);
});

test('an old secret that the host keeps is not shown, then or in the next plan', async () => {
  const model = clamping();
  await model.declare({ vm: { size: ref('sensitive(10)') } }).apply();
  const { failures } = await model.declare({ vm: { size: 11 } }).tryApply();
  expect(failures).toMatchObject([{ message: 'the host did not take size' }]);
  expect((await model.plan()).changes[0].fields).toMatchObject([{ sensitive: true, before: null }]);
});

test('a value that the host shows a moment late is no failure', async () => {
  const model = new Model().declare({ vm: { size: 1 } });
  await model.apply();
  let staleReads = 0;
  model.host.network = async ({ verb, land }) => {
    const result = land();
    if (verb === 'edit') staleReads = 2;
    return verb === 'read' && staleReads-- > 0 ? { ...result, values: { ...result.values, size: 1 } } : result;
  };
  await model.declare({ vm: { size: 2 } }).apply();
  expect((await model.records())[0].seen.size).toBe(2);
});

/** No two objects can have the same `size`, which stands for an address. */
function withAddresses({ canRelease = true } = {}) {
  const release = ({ client: { host }, id, spec, step }) =>
    step('release', () =>
      host.call('release', spec.name, id, () => Object.assign(host.get(id).values, { size: undefined })),
    );
  const model = new Model((kind) =>
    amended(kind, {
      plan: { claims: ({ size }) => [claim('address', 'size', size && String(size))] },
      write: canRelease ? { release } : {},
    }),
  );
  model.host.network = async ({ land }) => {
    const result = land();
    const held = model.host.ours().flatMap(({ values }) => values.size ?? []);
    expect(new Set(held).size).toBe(held.length);
    return result;
  };
  return model;
}

test('an address is freed before it is taken, in a shift and in a swap', async () => {
  const model = withAddresses();
  const addresses = (a, b, c) => model.declare({ a: { size: a }, b: { size: b }, c: { size: c } });
  await addresses(1, 2, 3).apply();
  expect(await addresses(2, 3, 4).apply()).toEqual(['edit c', 'edit b', 'edit a']);
  expect(await addresses(3, 2, 4).apply()).toEqual(['release a', 'edit b', 'edit a']);
});

test.each([0, 1, 2, 3, 4])('a swap that is killed at commit %i can be reverted', async (at) => {
  const model = withAddresses();
  await model.declare({ a: { size: 1 }, b: { size: 2 } }).apply();
  await model.declare({ a: { size: 2 }, b: { size: 1 } }).crash(at, true);
  await model.declare({ a: { size: 1 }, b: { size: 2 } }).apply();
  expect([model.object('a').values.size, model.object('b').values.size, await model.actions()]).toEqual([1, 2, []]);
});

test('a swap that a kind cannot do is refused at plan', async () => {
  const model = withAddresses({ canRelease: false });
  await model.declare({ a: { size: 1 }, b: { size: 2 } }).apply();
  await expect(model.declare({ a: { size: 2 }, b: { size: 1 } }).plan()).rejects.toMatchObject({
    diagnostics: [{ remedy: expect.stringContaining('a swap needs a spare value') }],
  });
});

test('a roll that shifts addresses starts with the instance that frees one', async () => {
  const model = withAddresses();
  const from = (first, secret) =>
    model.declare({
      web: { count: 3, name: `w${ref('index')}`, size: ref(`index + ${first}`), secret, lifecycle: { rolling: 1 } },
    });
  await from(1, 'old').apply();
  expect((await from(2, 'new').apply()).join()).toBe('edit w2,restart w2,edit w1,restart w1,edit w0,restart w0');
});
