import { expect, test } from 'vitest';
import { HostError } from '../../../src/util/errors.ts';
import { amended, ref } from '../../support/model.ts';
import { daysLater, UndoModel } from './support.ts';

const vm = (fields = {}) => ({ disk: 'a', running: true, ...fields });
const changeOf = async (model, options?) => (await model.plan(options)).changes[0];
/** A model whose kind of this name has other traits in the trash. */
const withTrash = (name: string, trash: object) =>
  new UndoModel((kind) => (kind.meta.name === name ? amended(kind, { trash }) : kind));

test('a loss that is kept still counts as one, and is undoable only with undo on', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm() });
  expect(await changeOf(model.declare({}))).toMatchObject({ action: 'delete', impact: 'data-loss', undoable: true });
  model.keep = undefined;
  expect(await changeOf(model.declare({}))).toMatchObject({ action: 'delete', impact: 'data-loss', undoable: false });
});

test('the plan mentions a matching kept object, and --restore brings it back', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm({ flavor: 'a' }) });
  const marker = model.marker('web');
  await model.applying({ web: vm({ flavor: 'b' }) });
  expect(await changeOf(model.declare({ web: vm({ flavor: 'c' }) }), { restore: true })).not.toHaveProperty(
    'restorable',
  );
  expect(await changeOf(model, { restore: true })).toMatchObject({ action: 'replace' });
  model.declare({ web: vm({ flavor: 'a', label: 'new' }) });
  expect(await changeOf(model)).toMatchObject({ action: 'replace', restorable: true });
  expect(await changeOf(model, { restore: true, replace: ['web'] })).toMatchObject({ action: 'replace' });
  expect(await changeOf(model, { restore: true })).toMatchObject({
    action: 'restore',
    impact: 'data-loss',
    undoable: true,
  });
  await model.apply({ restore: true });
  expect(model.object('web')).toMatchObject({ marker, running: true, values: { label: 'NEW' } });
  expect(await model.actions({ restore: true })).toEqual([]);
});

test('a disk that was dropped from a machine comes back to it', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm({ data: 'a' }) });
  const disk = model.object('web').holds.extra;
  await model.applying({ web: vm() });
  expect(await model.declare({ web: vm({ data: 'a' }) }).actions({ restore: true })).toEqual([
    'update web',
    'restore web.disks["data"]',
  ]);
  await model.apply({ restore: true });
  expect(model.object('web').holds.extra).toBe(disk);
});

test('a new machine never gets the disk of a kept one', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm({ flavor: 'a' }) });
  await model.apply({ destroy: true });
  expect(await model.declare({ web: vm({ flavor: 'b' }) }).actions({ restore: true })).toEqual([
    'create web',
    'create web.disks["root"]',
  ]);
});

test('a name that only a copy can free is freed when it is wanted, and the plan says so', async () => {
  const model = new UndoModel();
  const volume = (flavor: string) => ({ data: { kind: 'model.unmarked', flavor } });
  await model.applying(volume('a'));
  const marker = model.marker('data');
  expect((await changeOf(model.declare(volume('b')))).caveats).toEqual([
    'the new one needs its name, so keeping it takes a copy of 1.0 KiB',
  ]);
  expect(await model.applying({})).toEqual(['keep data']);
  const { changes, diagnostics } = await model.declare(volume('b')).plan();
  expect([changes.length, diagnostics[0]?.message]).toEqual([
    1,
    expect.stringMatching(/trash has data: .* takes a copy/),
  ]);
  expect(await model.apply()).toEqual(['keep data', 'rename data', 'make data']);
  await model.applying(volume('a'), { restore: true });
  expect(model.object('data')).toMatchObject({ id: '/data', marker });
});

test('what holds no data is kept only while it is needed, and comes back unasked', async () => {
  const model = new UndoModel((kind) => {
    const pool = { onlyIfNeeded: true, name: 'held', keep: undefined };
    const assess = async (_, { spec }) => ({
      needs: spec.volume ? [{ kind: 'model.unmarked', id: spec.volume.$to }] : [],
    });
    return amended(kind, { trash: kind.meta.name === 'model.unmarked' ? pool : { assess } });
  });
  const pool = (fields = {}) => ({ kind: 'model.unmarked', ...fields });
  await model.applying({ pool: pool(), spare: pool(), web: vm({ volume: ref('pool') }) });
  await model.apply({ destroy: true });
  expect(await model.trash()).toEqual(['pool', 'web', 'web.disks["root"]']);
  await expect(model.declare({ pool: pool({ flavor: 'other' }) }).plan()).rejects.toThrow(
    'the trash has pool, which has this name',
  );
  expect(await model.declare({ renamed: pool({ name: 'pool' }) }).actions()).toEqual(['restore renamed']);
  await model.apply();
  model.keep = undefined;
  await model.applying({});
  expect(await model.trash()).toContain('renamed');
  daysLater(8);
  await model.apply();
  expect(model.names()).toEqual([]);
});

test('what cannot be kept is deleted with its parts and with what needs it, and the plan says why', async () => {
  const assess = async (_, { spec }) =>
    spec.base ? { needs: [{ kind: 'model.chosen', id: spec.base.$to }] } : { refusal: 'it is ephemeral' };
  const model = withTrash('model.chosen', { assess });
  await model.applying({ base: {}, web: vm({ base: ref('base') }) });
  const { changes } = await model.plan({ destroy: true });
  expect(changes.map(({ undoable, caveats }) => [undoable, ...caveats])).toEqual([
    [false, 'it is ephemeral'],
    [false, 'base cannot be kept'],
    [false, 'web cannot be kept'],
  ]);
  await model.apply({ destroy: true });
  expect(model.names()).toEqual([]);
});

test.each([0, 1, 2, 3, 4, 5])(
  'a keep that is killed at commit %i is called off by the old manifest alone',
  async (at) => {
    const model = new UndoModel();
    await model.applying({ web: vm() });
    const before = structuredClone(model.object('web'));
    await model.declare({}).crash(at, at % 2 === 0);
    await model.applying({ web: vm() });
    expect([model.object('web'), await model.trash()]).toEqual([before, []]);
  },
);

test('a keep whose first step is refused leaves the machine in service', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm() });
  await model.declare({}).fail('shut down web').tryApply();
  expect(await model.statuses()).toEqual(['web ready', 'web.disks["root"] ready']);
});

test('a later apply deletes what has expired, unless it is needed or has been started, and that is no change', async () => {
  const model = new UndoModel();
  await model.applying({ base: {}, early: vm(), late: vm({ base: ref('base') }), rescued: vm() });
  await model.applying({ base: {}, late: vm({ base: ref('base') }) });
  daysLater(5);
  await model.applying({});
  daysLater(3);
  const { changes, diagnostics } = await model.plan();
  expect([changes, diagnostics[0]?.message]).toEqual([
    [],
    expect.stringMatching(/deletes what has expired in the trash: early/),
  ]);
  expect((await model.tryApply()).done).toEqual({ expire: 4 });
  expect(await model.trash()).toEqual(['base', 'late', 'late.disks["root"]']);
});

test('a kept machine that somebody has started does not expire', async () => {
  const model = new UndoModel((kind) => {
    const observe = async (...args) => {
      const seen = await kind.read.observe(...args);
      return seen && { ...seen, power: seen.values.running ? 'running' : 'stopped' };
    };
    return amended(kind, { read: { observe } });
  });
  await model.applying({ web: vm() });
  const web = model.object('web');
  await model.applying({});
  web.running = true;
  daysLater(8);
  expect((await model.plan()).diagnostics).toMatchObject([
    { address: 'web', message: expect.stringMatching(/somebody has started it/) },
  ]);
  expect(await model.apply()).toEqual([]);
});

test('an expired object that has gained something stays, and so does what it needs', async () => {
  let extras = [];
  const model = new UndoModel((kind) =>
    amended(kind, { read: { extras: async (_, { kept }) => (kept ? extras : []) } }),
  );
  await model.applying({ base: {}, web: vm({ base: ref('base') }) });
  await model.applying({ base: {} });
  extras = [{ what: 'a snapshot' }];
  daysLater(8);
  expect((await model.plan()).diagnostics).toContainEqual(
    expect.objectContaining({ address: 'web', message: expect.stringMatching(/it has gained a snapshot/) }),
  );
  model.keep = undefined;
  await model.applying({});
  expect(await model.trash()).toEqual(['base', 'web', 'web.disks["root"]']);
});

test('an expired object that cannot be deleted does not lose what it needs', async () => {
  const model = new UndoModel();
  await model.applying({ base: {}, web: vm({ base: ref('base') }) });
  await model.applying({ base: {} });
  daysLater(8);
  model.keep = undefined;
  model.host.network = async ({ verb, land }) =>
    verb === 'read' ? land() : Promise.reject(new HostError('the host refused', 'refused'));
  expect((await model.declare({}).tryApply()).failures).toMatchObject([
    { address: 'base', message: expect.stringMatching(/in use by web.*still in the trash/) },
  ]);
});

test('emptying a part of the trash takes along what cannot do without it', async () => {
  const model = new UndoModel();
  await model.applying({ base: {}, web: vm({ base: ref('base') }), db: vm() });
  await model.apply({ destroy: true });
  await expect(model.emptyTrash({ target: ['wbe'] })).rejects.toThrow('the trash has nothing at wbe');
  await model.emptyTrash({ target: ['base'] });
  expect(await model.trash()).toEqual(['db', 'db.disks["root"]']);
  await model.emptyTrash();
  expect([model.names(), (await model.setting.store.read()).undoLog]).toEqual([[], undefined]);
});

test('a failure for lack of space names what the trash holds, and no other does', async () => {
  const model = new UndoModel();
  await model.applying({ web: vm() });
  await model.applying({});
  const remedyFor = async (message: string) => {
    model.host.network = async ({ verb, land }) =>
      verb === 'make' ? Promise.reject(new HostError(message, 'refused')) : land();
    return (await model.declare({ db: {} }).tryApply()).failures[0]?.remedy;
  };
  for (const message of ['No space left on device', 'Quota exceeded for cores', 'Low disk space on Storage Domain a'])
    expect(await remedyFor(message)).toBe(
      'The trash on that host holds web (2.0 KiB). "vmctl trash empty" frees that.',
    );
  expect(await remedyFor('no such namespace')).toBeUndefined();
});
