import { expect, test } from 'vitest';
import { crashAt } from '../../../fixtures/in-process.ts';
import { HostError } from '../../../src/util/errors.ts';
import { amended, ref } from '../../support/model.ts';
import { daysLater, UndoModel } from './support.ts';

const vm = (fields = {}) => ({ disk: 'a', running: true, ...fields });

test('each undo goes one run further back, and brings back the very same objects', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm({ label: 'x' }) });
  const first = structuredClone(model.object('web'));
  await model.applying({ web: vm({ label: 'y' }) });
  await model.applying({ web: vm({ label: 'y', disk: 'b' }) });
  const second = model.marker('web');
  await model.apply({ destroy: true });
  expect(model.inService()).toEqual([]);

  expect(await model.undone()).toEqual(['restore web', 'restore web.disks["root"]']);
  expect(model.marker('web')).toBe(second);
  expect(await model.undone()).toEqual(['restore web', 'restore web.disks["root"]']);
  expect(model.object('web')).toMatchObject({ marker: first.marker, values: { label: 'Y' } });
  expect(await model.undone()).toEqual(['update web']);
  expect(model.object('web')).toEqual(first);
  expect(await model.undone()).toEqual(['delete web', 'delete web.disks["root"]']);
  await expect(model.undo()).rejects.toThrow('there is no run to undo');
  expect(await model.trash()).toEqual(['web', 'web', 'web.disks["root"]', 'web.disks["root"]']);
});

test('a replacement that was only requested is taken back too, and its taint with it', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm() });
  const marker = model.marker('web');
  await model.apply({ replace: ['web'] });
  expect((await model.undo()).differences).toEqual([]);
  expect(model.marker('web')).toBe(marker);
  expect(await model.actions()).toEqual([]);
});

test('it says that the manifest on disk differs', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm() });
  await model.applying({ web: vm({ size: 1 }) });
  expect((await model.undo()).differences).toEqual(['vmctl.yaml']);
});

test('what cannot go back is listed, and the rest goes back', async () => {
  const refuseShrink = {
    effect: ({ before, after }) => (after < before ? { refuse: 'cannot shrink', remedy: '' } : 'live'),
  };
  const model = new UndoModel((kind) => amended(kind, { meta: { rules: { ...kind.meta.rules, size: refuseShrink } } }));
  await model.applying({ web: vm({ size: 1, label: 'x' }) });
  await model.applying({ web: vm({ size: 2, label: 'y' }) });
  expect(await model.undone()).toEqual(['update web', 'web: cannot be taken back: it keeps its present size']);
  expect(model.object('web').values).toMatchObject({ size: 2, label: 'X' });
});

test('an object without data is made again, and a restored machine joins it', async () => {
  const model = new UndoModel((kind) => (kind.meta.name === 'model.assigned' ? { ...kind, trash: undefined } : kind));
  await model.applying({ net: { kind: 'model.assigned' }, web: vm({ link: ref('net') }) });
  const [marker, net] = [model.marker('web'), model.object('net').id];
  await model.apply({ destroy: true });
  expect(await model.undone()).toEqual([
    ...['create net', 'restore web', 'restore web.disks["root"]'],
    'net: cannot be taken back: its data is not in the trash, so it is made anew',
  ]);
  expect(model.object('net').id).not.toBe(net);
  expect(model.object('web')).toMatchObject({ marker, running: true, holds: { link: model.object('net').id } });
  expect(await model.actions()).toEqual([]);
});

test('a move is moved back, an import is let go of, and what was retained is tracked again', async () => {
  const model = new UndoModel();
  model.host.add({ id: 'theirs', kind: 'model.chosen', name: 'found', values: {}, holds: {}, whole: true }, true);
  await model.applying({ a: vm({ name: 'web' }), old: { lifecycle: { retain: true } } });
  const markers = ['web', 'old', 'found'].map(model.marker);
  await model.applying({ b: vm({ name: 'web', moved_from: 'a' }), found: { import: 'found' } });
  expect(await model.undone()).toEqual(['move a', 'forget found']);
  expect(await model.statuses()).toEqual(['a ready', 'a.disks["root"] ready', 'old ready']);
  expect(['web', 'old', 'found'].map(model.marker)).toEqual(markers);
});

test('an undo makes nothing that the earlier manifest declared but that was not there', async () => {
  const model = new UndoModel();
  await model.applying({ a: {}, b: {} }, { target: ['a'] });
  await model.applying({ a: { size: 1 }, b: {} });
  expect(await model.undone()).toEqual(['update a', 'delete b']);
  expect(model.inService()).toEqual(['a']);
});

test('each address goes back to the inputs that were last applied to it', async () => {
  const model = new UndoModel();
  await model.applying({ a: { size: 1 }, b: { size: 1 } });
  await model.applying({ a: { size: 2 }, b: { size: 2 } }, { target: ['a'] });
  await model.apply({ target: ['b'] });
  expect(await model.undone()).toEqual(['update b']);
  expect(['a', 'b'].map((name) => model.object(name).values.size)).toEqual([2, 1]);
});

test('after a failed apply, each address goes back to what it really had', async () => {
  const model = new UndoModel();
  const sizes = (size: number) => ({ a: { size }, b: { size, depends_on: 'a' }, c: { size, depends_on: 'b' } });
  await model.applying(sizes(1));
  await model.declare(sizes(2)).fail('edit b').tryApply();
  await model.fail(undefined).applying(sizes(3));
  await model.undo();
  expect(['a', 'c'].map((name) => model.object(name).values.size)).toEqual([2, 1]);
  await model.undo();
  expect(['a', 'b', 'c'].map((name) => model.object(name).values.size)).toEqual([1, 1, 1]);
});

test('a failed apply and its retries are one run, and one that changed nothing is none', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm({ wait: true }) });
  const marker = model.marker('web');
  model.declare({ web: vm({ wait: true, flavor: 'dead' }) }).fail('wait web');
  for (const _ of [1, 2]) expect((await model.tryApply()).result).toBe('failed');
  await model
    .declare({ web: vm({ wait: true, flavor: 'dead' }), more: {} })
    .fail('make more')
    .tryApply({ target: ['more'] });
  model.fail(undefined);
  await model.undo();
  expect(model.marker('web')).toBe(marker);
});

test('going back to a machine that was never ready does not wait for it', async () => {
  const model = new UndoModel();
  await model
    .declare({ web: vm({ wait: true }) })
    .fail('wait web')
    .tryApply();
  await model.fail(undefined).applying({ web: vm({ wait: true, flavor: 'fixed' }) });
  expect((await model.fail('wait web').undo()).result).toBe('succeeded');
  expect(await model.statuses()).toContain('web unready');
});

test('an interrupted undo is finished by the next, which goes no further', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm() });
  const marker = model.marker('web');
  await model.applying({ web: vm({ disk: 'b' }) });
  await expect(model.undo({ onCommit: crashAt({ at: 11, durable: false }) })).rejects.toThrow('simulated crash');
  await model.undo();
  expect(model.object('web')).toMatchObject({ marker, running: true });
});

test('a run is not undone once it is older than keep, or after a run with undo off', async () => {
  const model = new UndoModel();
  model.keep = '40d';
  await model.applying({ web: vm() });
  await model.applying({ web: vm({ size: 1 }) });
  daysLater(39);
  expect(await model.undone()).toEqual(['update web']);
  daysLater(2);
  await expect(model.undo()).rejects.toThrow('is older than undo.keep');
  model.keep = undefined;
  await model.applying({ web: vm({ size: 2 }) });
  await expect(model.undo()).rejects.toThrow('there is no run to undo');
});

test('the run that turns undo on gives back what it replaced, and says what it cannot know', async () => {
  const model = new UndoModel();
  model.keep = undefined;
  await model.applying({ web: vm({ flavor: 'a' }) });
  const marker = model.marker('web');
  model.keep = '7d';
  await model.applying({ web: vm({ flavor: 'b' }) });
  expect((await model.undone()).join('\n')).toMatch(
    /restore web\n.*keeps its present flavor.*earlier manifest is not known/s,
  );
  expect(model.marker('web')).toBe(marker);
});

const rolling = (flavor: string) => ({
  node: vm({ count: 3, name: 'node${{ index }}', flavor, wait: true, lifecycle: { rolling: 1, on_unready: 'undo' } }),
});

test('on_unready: undo stops the roll, puts its machines back, and fails with the cause', async () => {
  const model = new UndoModel();
  await model.applying(rolling('good'));
  const before = structuredClone(['node0', 'node1', 'node2'].map((name) => model.object(name)));
  model.host.network = async ({ verb, name, land }) =>
    verb === 'wait' && name === 'node1' && model.object(name).values.flavor === 'dead' ? false : land();
  const { result, failures } = await model.declare({ ...rolling('dead'), other: {} }).tryApply();
  expect([result, failures.map(({ address, message }) => `${address}: ${message}`)]).toEqual([
    'failed',
    ['node[1]: it is not whole'],
  ]);
  expect(['node0', 'node1', 'node2'].map((name) => model.object(name))).toEqual(before);
  expect(model.host.log).not.toContain('shut down node2');
  expect(await model.undone()).toEqual(['delete other']);
});

test('on_unready: undo also puts back a machine whose replacement does not start', async () => {
  const model = new UndoModel();
  await model.applying(rolling('good'));
  const before = structuredClone(model.object('node0'));
  model.host.network = async ({ verb, name, land }) =>
    verb === 'start' && model.object(name).values.flavor === 'dead'
      ? Promise.reject(new HostError('no init', 'refused'))
      : land();
  expect((await model.declare(rolling('dead')).tryApply()).failures).toMatchObject([{ message: 'no init' }]);
  expect(model.object('node0')).toEqual(before);
});

test('on_unready: undo needs undo', async () => {
  const model = new UndoModel();
  model.keep = undefined;
  await expect(model.declare(rolling('good')).plan()).rejects.toThrow('"on_unready: undo" needs undo to be on');
});

const failingIfDead = (model) => {
  model.host.network = async ({ verb, name, land }) =>
    verb === 'wait' && model.object(name).values.flavor === 'dead' ? false : land();
};
const gated = (fields) => vm({ name: 'web', wait: true, lifecycle: { on_unready: 'undo' }, ...fields });

test('a machine that was moved in the failed run is put back too, and the outputs are those of that run', async () => {
  const model = new UndoModel();
  await model.declare({ a: gated({}) }, { outputs: { old: 1 } }).apply();
  const before = structuredClone(model.object('web'));
  failingIfDead(model);
  model.declare({ b: gated({ flavor: 'dead', moved_from: 'a' }) }, { outputs: { fresh: 2 } });
  expect(Object.keys((await model.tryApply()).outputs)).toEqual(['fresh']);
  expect(model.object('web')).toEqual(before);
});

test('an undo right after a run that was put back does not reach the run before', async () => {
  const model = new UndoModel();
  await model.applying({ web: gated({}) });
  failingIfDead(model);
  await model.declare({ web: gated({ flavor: 'dead' }) }).tryApply();
  expect(await model.actions({ restore: true })).toContain('replace web');
  expect(await model.undone()).toEqual([]);
  expect(await model.undone()).toContain('delete web');
});

test('protect is that of each object itself, and blocks no other part of an undo', async () => {
  const model = new UndoModel();
  await model.applying({ db: vm({ lifecycle: { protect: true } }) });
  const marker = model.marker('db');
  await model.applying({ db: vm({ flavor: 'new' }), other: { lifecycle: { protect: true } } });
  expect(await model.undone()).toEqual([
    ...['restore db', 'restore db.disks["root"]'],
    'other: cannot be taken back: it is protected, so it stays',
  ]);
  expect([model.marker('db'), model.inService()]).toEqual([marker, ['db', 'other', 'part']]);
});

test('the flags of a disk go back with those of its machine', async () => {
  const model = new UndoModel();
  await model.applying({ db: vm({ lifecycle: { retain: true } }) });
  await model.applying({ db: vm() });
  await model.undo();
  expect(await model.declare({}).actions()).toEqual(['forget db', 'forget db.disks["root"]']);
});

test('an undo connects with the credentials of today', async () => {
  const model = new UndoModel();
  const [entry] = model.setting.drivers;
  const driver = await entry.load();
  const used = [];
  const connect = (settings, ...rest) => used.push(settings.password) && driver.connect(settings, ...rest);
  entry.load = async () => ({ ...driver, connect });
  const declare = (password, size) => model.declare({ web: { size } }, { providers: { model: { password } } });
  await declare('the-old-password', 1).apply();
  await declare('the-new-password', 2).apply();
  await model.undo();
  expect(used.at(-1)).toBe('the-new-password');
});
