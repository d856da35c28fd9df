import { expect, test } from 'vitest';
import { findDrift } from '../../../src/engine/actions/drift.ts';
import { adoptable } from '../../support/marked-model.ts';
import { amended, ref } from '../../support/model.ts';
import { sessionOf } from '../../support/session.ts';

const VM = { vm: { disk: 'x', running: true } };

/** Returns a stack that has made `resources`, and a function by which a second stack imports its `vm`. */
async function twoStacks(resources = VM) {
  const first = adoptable().declare(resources);
  await first.apply();
  const takeOver = async () => {
    const second = adoptable(first).declare({ theirs: { ...resources.vm, name: 'vm', import: first.object('vm').id } });
    await second.apply();
    return second;
  };
  return { first, takeOver };
}

test.each([
  ['dropped', {}],
  ['destroyed', { destroy: true }],
])('an object that another state has imported is forgotten with its disk when it is %s', async (_, options) => {
  const { first, takeOver } = await twoStacks();
  await takeOver();
  const { changes, diagnostics } = await first.declare({}).plan(options);
  expect(changes.map(({ action, impact }) => `${action} ${impact}`)).toEqual(['forget none', 'forget none']);
  expect(diagnostics).toMatchObject([
    { severity: 'warning', message: expect.stringMatching(/taken it over, as theirs/) },
  ]);
  expect(await first.apply(options)).toEqual([]);
  expect([await first.records(), first.names()]).toEqual([[], ['part', 'vm']]);
});

test.each([
  ['its name', VM],
  ['a name that can repeat', { vm: { kind: 'model.assigned' } }],
  ['an import key that was left in place', { vm: { import: 'vm' } }],
])('a stack that still declares it by %s is told to drop it or take it back', async (_, resources) => {
  const { first, takeOver } = await twoStacks({ vm: { ...resources.vm, import: undefined } });
  const second = await takeOver();
  const { id } = first.object('vm');
  await expect(first.declare(resources).plan()).rejects.toMatchObject({
    diagnostics: [{ remedy: `Remove it from this manifest, or take it back with "vmctl import vm ${id}".` }],
  });
  await first.runImport('vm', id);
  expect(await first.actions()).toEqual([]);
  expect((await second.declare({}).actions())[0]).toBe('forget theirs');
});

test.each([
  ['a delete', {}],
  ['an update', { vm: { ...VM.vm, size: 2 } }],
])('%s stops if the object is taken over after the plan', async (_, resources) => {
  const { first, takeOver } = await twoStacks();
  const from = first.host.log.length;
  const { failures } = await first.declare(resources).tryApply({ onPlan: takeOver });
  expect(failures).toMatchObject([{ address: 'vm', message: expect.stringContaining('has taken it over') }]);
  expect(first.host.log.slice(from)).toEqual([]);
});

test('a delete stops if the object is taken over between two of its steps', async () => {
  const { first } = await twoStacks();
  const { id } = first.object('vm');
  first.host.network = async ({ verb, land }) => {
    if (verb === 'shut down') first.marks.set(id, { state: 'another', address: 'theirs', token: id });
    return land();
  };
  expect((await first.declare({}).tryApply()).result).toBe('failed');
  expect(await first.apply()).toEqual([]);
  expect(first.names()).toEqual(['part', 'vm']);
});

test('no delete is sent for an object that has gone since the plan', async () => {
  const { first } = await twoStacks({ vm: {} });
  expect(await first.declare({}).apply({ onPlan: () => first.host.objects.clear() })).toEqual([]);
  expect(await first.records()).toEqual([]);
});

test.each([{ target: ['other'] }, { exclude: ['vm'] }])('a run with %o does not forget a takeover', async (options) => {
  const resources = { vm: { kind: 'model.assigned' } };
  const { first, takeOver } = await twoStacks(resources);
  await takeOver();
  expect(await first.declare({ ...resources, other: {} }).apply(options)).toEqual(['make other']);
  first.byHand('found');
  await first.declare({ ...resources, other: {}, found: {} }).runImport('found', 'found');
  await expect(first.plan()).rejects.toThrow('has taken it over');
});

test('an inline disk that is taken over alone is not swapped for a blank one', async () => {
  const { first } = await twoStacks({ vm: { data: 'x' } });
  first.marks.set(first.object('vm').holds.extra, { state: 'another', address: 'theirs', token: '' });
  await expect(first.plan()).rejects.toThrow('vm.disks["data"]: another vmctl state');
  expect(await first.declare({ vm: {} }).actions()).toEqual(['update vm', 'forget vm.disks["data"]']);
});

test('drift reports a takeover', async () => {
  const { first, takeOver } = await twoStacks({ vm: {} });
  await takeOver();
  expect((await findDrift(await sessionOf(first), {})).changes).toMatchObject([{ address: 'vm', action: 'forget' }]);
});

const TWO_HOSTS = { providers: { near: { driver: 'model' }, far: { driver: 'model', host: 'other' } } };

test('a machine that was moved to another declared host is followed with its disk, and never moved back unasked', async () => {
  const on = (provider: string) => model.declare({ vm: { disk: 'x', provider } }, TWO_HOSTS);
  const model = adoptable();
  await on('near').apply();
  for (const [id, object] of model.host.objects) model.other.objects.set(id, object);
  model.host.objects.clear();

  const refusal = { diagnostics: [{ remedy: expect.stringContaining('write "provider: far"') }] };
  await expect(model.plan()).rejects.toMatchObject(refusal);
  expect(await model.actions({ replace: ['vm'] })).toEqual(['replace vm', 'replace vm.disks["root"]']);
  expect((await findDrift(await sessionOf(model), {})).changes).toMatchObject([{ fields: [{ after: 'far' }] }]);

  expect((await model.plan({ destroy: true })).changes[0].reason).toContain('moved by hand to far');

  expect(await on('far').actions()).toEqual([]);
  await model.apply();
  expect((await model.records()).map(({ connection }) => connection.provider)).toEqual(['far', 'far']);
  expect([model.other.log, model.host.objects.size]).toEqual([[], 0]);
  expect(await on('near').actions()).toEqual(['replace vm', 'replace vm.disks["root"]']);
});

test('an object of the same id on another host is not taken for a moved one', async () => {
  const model = adoptable().declare({ disk: { kind: 'model.unmarked', provider: 'near' } }, TWO_HOSTS);
  await model.apply();
  model.other.objects.set('/disk', model.object('disk'));
  model.host.objects.clear();
  expect(await model.actions()).toEqual(['create disk']);
});

/** A machine with an inline disk, which a `model.unmarked` can import. */
async function withInlineDisk() {
  const asVolume = (kind) => {
    if (kind.meta.name === 'model.part') return amended(kind, { meta: { sameObjectsAs: 'model.unmarked' } });
    const search = async ({ client }, id) => [{ id, values: { name: client.host.get(id).name }, attributes: {} }];
    return kind.meta.name === 'model.unmarked' ? amended(kind, { read: { search } }) : kind;
  };
  const model = adoptable(undefined, asVolume).declare({ vm: { data: 'x' } });
  await model.apply();
  const { id, name } = model.host.get(model.object('vm').holds.extra);
  return { model, id, volume: { kind: 'model.unmarked', name, import: id } };
}

test('an inline disk that is declared as a volume is handed over, not deleted', async () => {
  const { model, id, volume } = await withInlineDisk();
  const { changes } = await model.declare({ vm: { volume: ref('kept') }, kept: volume }).plan();
  expect(changes.filter(({ impact }) => impact === 'data-loss')).toEqual([]);
  expect(changes.at(-1)).toMatchObject({ action: 'forget', reason: 'it stays as kept' });
  expect(await model.apply()).toEqual(['edit vm']);
  expect([model.object('vm').holds.volume, await model.actions()]).toEqual([id, []]);
});

test('a disk cannot be both inline and a volume', async () => {
  const { model, volume } = await withInlineDisk();
  await expect(model.declare({ vm: { data: 'x' }, kept: volume }).plan()).rejects.toThrow(
    'is already tracked as vm.disks["data"]',
  );
});
