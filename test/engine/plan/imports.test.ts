import { expect, test } from 'vitest';
import { generateResources } from '../../../src/engine/actions/generate/resources.ts';
import { GeneratedSecrets } from '../../../src/engine/actions/generate/secrets.ts';
import type { Mark } from '../../../src/model/mark.ts';
import { adoptable } from '../../support/marked-model.ts';
import { amended, Model, ref } from '../../support/model.ts';
import { sessionOf } from '../../support/session.ts';

test('the import key takes over a machine with its parts, marks it, and then plans no change', async () => {
  const model = adoptable();
  model.byHand('vm', { size: 2 }, { part: model.byHand('disk', { flavor: 'x' }, {}, 'model.part') });
  model.declare({ vm: { import: 'vm', size: 2, disk: 'x' }, user: { base: ref('vm') } });
  expect(await model.actions()).toEqual(['create user', 'import vm', 'import vm.disks["root"]']);
  expect(await model.statuses()).toEqual([]);
  expect((await model.tryApply()).done).toEqual({ import: 2, create: 1 });
  expect(model.host.log).toEqual(['make user', 'fill user']);
  expect(model.marks.get('id-of-vm')?.address).toBe('vm');
  expect(await model.actions()).toEqual([]);
  expect(await model.apply({ destroy: true })).toEqual(['delete user', 'delete vm', 'delete part']);
});

test('an import shows and makes changes in place, but never replaces the object', async () => {
  const model = adoptable();
  model.byHand('a', { size: 1, flavor: 'x' });
  await expect(model.declare({ a: { import: 'a', flavor: 'y' } }).plan()).rejects.toThrow(
    'would be replaced as soon as it is imported',
  );
  const { changes } = await model.declare({ a: { import: 'id-of-a', size: 2 } }).plan();
  expect(changes).toMatchObject([
    { action: 'import', impact: 'live', fields: [{ path: 'size', before: 1, after: 2 }] },
  ]);
  expect(await model.apply()).toEqual(['edit a']);
});

test('an input that cannot be read back never plans a replacement, even one that is unknown until apply', async () => {
  const model = new Model((kind) => amended(kind, { meta: { rules: { ...kind.meta.rules, secret: 'replace' } } }));
  for (const name of ['a', 'b'])
    model.host.add({ id: name, kind: 'model.chosen', name, values: {}, holds: {}, whole: true }, true);
  const declare = (secret: string) =>
    model.declare({ a: { import: 'a', secret }, b: { import: 'b', secret: ref('fresh.serial') }, fresh: {} });
  expect(await declare('one').actions()).toEqual(['import a', 'import b', 'create fresh']);
  expect(await model.apply()).toEqual(['make fresh']);
  expect(await model.actions()).toEqual([]);
  expect(await declare('two').actions({ replace: ['fresh'] })).toEqual(['replace a', 'replace b', 'replace fresh']);
});

test('an import of nothing, of what is tracked, or outside --target takes nothing', async () => {
  const model = adoptable();
  model.byHand('old');
  await expect(model.declare({ a: { import: 'odl' } }).plan()).rejects.toThrow(
    'there is no model.chosen "odl" to import',
  );
  await model.declare({ a: {}, old: { import: 'old' } }).apply({ target: ['a'] });
  expect(await model.statuses()).toEqual(['a ready']);
  await expect(model.declare({ a: {}, b: { import: 'a' } }).plan()).rejects.toThrow('is already tracked as a');
  await expect(model.declare({ a: {}, b: { import: 'old' }, c: { import: 'old' } }).plan()).rejects.toThrow(
    'already tracked as b',
  );
});

test('an import key that is left in place does not stop a replacement from converging after a failure', async () => {
  const model = adoptable();
  model.byHand('a', { flavor: 'x' });
  await model.declare({ a: { import: 'a', flavor: 'x' } }).apply();
  model.declare({ a: { import: 'a', flavor: 'y' } }).fail('make a');
  for (const _ of [1, 2]) expect((await model.tryApply()).result).toBe('failed');
  expect(await model.fail(undefined).apply()).toEqual(['make a']);
  await model.apply({ destroy: true });
  expect((await model.setting.store.read()).objects).toEqual([]);
});

test('a machine that was restored under a new id is imported, on the disk that survived it', async () => {
  const model = adoptable().declare({ vm: { disk: 'x' } });
  await model.apply();
  const old = model.object('vm');
  model.host.objects.delete(old.id);
  expect(await model.declare({ vm: { disk: 'x', import: old.id } }).actions()).toEqual(['create vm']);
  model.host.objects.set('restored', { ...old, id: 'restored', token: undefined });
  await expect(model.declare({ vm: { disk: 'x', import: 'restord' } }).plan()).rejects.toThrow('there is no');
  expect(await model.declare({ vm: { disk: 'x', import: 'restored' } }).actions()).toEqual(['import vm']);
  expect(await model.apply()).toEqual([]);
});

test('vmctl import records objects in any order, changes nothing else, and keeps the order of deletes', async () => {
  const model = adoptable();
  model.byHand('b', {}, { base: model.byHand('a') });
  model.declare({ a: {}, b: { base: ref('a') }, later: {} });
  await model.runImport('b', 'b');
  await model.runImport('a', 'a');
  expect(model.marks.get('id-of-b')?.address).toBe('b');
  await expect(model.runImport('a', 'b')).rejects.toThrow('a already stands for id-of-a');
  await expect(model.runImport('c', 'b')).rejects.toThrow('the manifest does not declare c');
  expect(await model.actions()).toEqual(['create later']);
  expect(await model.apply({ destroy: true })).toEqual(['delete b', 'delete a']);
});

const STACK = {
  image: { kind: 'model.unmarked', flavor: 'debian' },
  data: { kind: 'model.unmarked' },
  vm: { disk: 'x', volume: ref('data'), secret: 'unreadable' },
};

test('state recover takes what marks and content prove, and the imports it lists lead to an empty plan', async () => {
  const lost = adoptable().declare({ ...STACK, dropped: {} });
  await lost.apply();
  const model = adoptable(lost).declare(STACK);
  const { recovered, unproved, strays } = await model.recover();
  expect(recovered.map(({ address, proof }) => `${address}: ${proof}`)).toEqual([
    'image: its content',
    'vm: its mark',
    'vm.disks["root"]: listed by vm',
  ]);
  expect(unproved).toMatchObject([{ address: 'data', why: 'it carries no mark', candidates: ['/data'] }]);
  expect(strays).toMatchObject([{ address: 'dropped' }]);
  expect((await model.setting.store.read()).lineage).toBe((await lost.setting.store.read()).lineage);
  await model.runImport('data', '/data');
  expect(await model.actions()).toEqual([]);
  expect(model.host.log).toEqual([]);
});

test('a half-uploaded volume is not recovered, and an import of it is replaced', async () => {
  const lost = adoptable().declare({ image: STACK.image });
  await lost.fail('fill image', 'unknown').tryApply();
  const model = adoptable(lost).declare({ image: STACK.image });
  expect(await model.recover()).toMatchObject({ recovered: [], unproved: [{ address: 'image', broken: true }] });
  await model.runImport('image', 'image');
  expect(await model.statuses()).toEqual(['image tainted']);
  expect(await model.apply()).toEqual(['delete image', 'make image']);
});

test("state recover leaves clones and other states' objects alone, and asks which state was lost", async () => {
  const first = adoptable().declare({ a: {}, b: { name: 'theirs' } });
  await first.apply();
  const second = adoptable(first).declare({ c: {} });
  await second.apply();
  second.marks.set(second.byHand('clone'), second.marks.get(second.object('a').id) as Mark);
  const model = adoptable(second).declare({ a: {}, c: {}, d: { name: 'theirs' } });
  await expect(model.recover()).rejects.toThrow('made by different states');
  const { recovered, unproved } = await model.recover((await first.setting.store.read()).lineage);
  expect(recovered).toMatchObject([{ address: 'a', id: first.object('a').id }]);
  expect(unproved.map(({ address }) => address)).toEqual(['c', 'd']);
});

test('the plan of a generated manifest shows imports only', async () => {
  const model = adoptable().write({ providers: { model: {} } });
  const base = model.byHand('my base', { size: 3 });
  model.byHand('index', { label: '${{ NOT.AN_EXPRESSION }}' }, { base });
  model.byHand('my-base');
  const session = await sessionOf(model);
  const resources = Object.fromEntries(
    await generateResources(
      session,
      session.providers.all()[0]?.connection as never,
      new Set(),
      { objects: new Set(), firstBoot: new Set() },
      new GeneratedSecrets(new Map()),
    ),
  );
  expect(resources.index_chosen).toMatchObject({ import: 'id-of-index', base: ref('my_base') });
  const { changes } = await model.write({ resources }, 'imported.vmctl.yaml').plan();
  expect(changes.map(({ action, fields }) => [action, fields])).toEqual(Array(3).fill(['import', []]));
});

/** Applies `before`, then `after`, and puts the state back to what it was between the two. */
async function restored(model: Model, before, after) {
  await model.declare(before).apply();
  const backup = await model.setting.store.backup();
  await model.declare(after).apply();
  await model.setting.store.restore(backup, { command: 'restore', timeoutMs: 0, signal: new AbortController().signal });
}

test.each([
  ['added', {}],
  ['replaced', { data: 'old' }],
])('after a restore, a disk that was %s since is imported, and no blank one takes its place', async (_, before) => {
  const model = adoptable();
  await restored(model, { vm: { disk: 'x', ...before } }, { vm: { disk: 'x', data: 'new' } });
  const { extra } = model.object('vm').holds;
  expect(await model.actions()).toContain('import vm.disks["data"]');
  expect(await model.apply()).not.toContain('make part');
  expect(model.object('vm').holds.extra).toBe(extra);
  expect(await model.actions()).toEqual([]);
  await model.apply({ destroy: true });
  expect(model.names()).toEqual([]);
});

test('after a restore, a newer object that is in use refuses the plan, even where names may repeat', async () => {
  const model = adoptable();
  const after = { data: { kind: 'model.assigned' }, vm: { link: ref('data') } };
  await restored(model, { vm: {} }, after);
  const { id } = model.object('data');
  await expect(model.plan()).rejects.toMatchObject({
    diagnostics: [{ remedy: expect.stringContaining(`import: ${id}`) }],
  });
  await model.declare({ ...after, data: { ...after.data, import: id } }).apply();
  expect(model.object('vm').holds.link).toBe(id);
});

test('a retained disk is not taken back when its replacement is interrupted', async () => {
  const model = adoptable();
  await model.declare({ vm: { data: 'old', lifecycle: { retain: true } } }).apply();
  await model.declare({ vm: { data: 'new', lifecycle: { retain: true } } }).crash(0, false);
  await model.apply();
  expect(model.host.get(model.object('vm').holds.extra).values.flavor).toBe('new');
});

test('an import key may stay when the count is raised, but must match when a group is first imported', async () => {
  const model = adoptable();
  const group = (count: number) =>
    model.declare({ web: { count, name: `w${ref('index')}`, import: `w${ref('index')}` } });
  model.byHand('w0');
  await expect(group(2).plan()).rejects.toThrow('there is no model.chosen "w1" to import');
  await group(1).apply();
  expect((await group(2).plan()).diagnostics).toMatchObject([{ address: 'web[1]', severity: 'warning' }]);
  expect(await model.apply()).toEqual(['make w1']);
  expect(await model.plan()).toMatchObject({ changes: [], diagnostics: [] });
  model.declare({ web: { count: 3, name: `w${ref('index')}`, import: `id-of-w${ref('index')}` } });
  await expect(model.plan()).rejects.toThrow('there is no model.chosen "id-of-w2" to import');
});
