import { expect, test } from 'vitest';
import { actionIn } from '../../../fixtures/in-process.ts';
import { withRelocation } from '../../../fixtures/sim/relocation.ts';
import { renderPlan } from '../../../src/cli/render/plan.ts';
import { removeRecords } from '../../../src/engine/index.ts';
import { HostError } from '../../../src/util/errors.ts';
import { Model, ref } from '../../support/model.ts';

const KEEP = { lifecycle: { keep_data: true } };
const providers = { main: { driver: 'model', host: 'main' }, other: { driver: 'model', host: 'other' } };

/** A running machine with two parts, a base and a volume, on the host "main". */
async function stack({ live = false, undo = undefined } = {}) {
  const model = new Model((kind) => withRelocation(kind, { live }));
  const declare = (provider, db = {}, others = {}) => {
    const machine = { running: true, disk: 'a', data: 'b', base: ref('image'), volume: ref('vol'), ...KEEP };
    const all = { image: {}, vol: { kind: 'model.unmarked', ...KEEP }, db: { ...machine, ...db } };
    for (const [name, fields] of Object.entries(others)) all[name] = { ...all[name], ...fields };
    const placed = Object.entries(all).map(([name, fields]) => [name, { provider, ...fields }]);
    return model.declare(Object.fromEntries(placed), { providers, undo });
  };
  await declare('main').apply();
  const change = async (address = 'db') => (await model.plan()).changes.find((one) => one.address === address);
  return Object.assign(model, { on: declare, change });
}

const namesOn = (host) =>
  host
    .inService()
    .map(({ name }) => name.replace(/part-.*/, 'part'))
    .sort();

test('without the flag a rename or a move replaces, and the plan names the flag only if that would help', async () => {
  const model = await stack();
  const flagless = { lifecycle: {} };
  await model.on('main', flagless, { vol: flagless }).apply();
  model.on('main', { ...flagless, name: 'db2' });
  expect(await model.change()).toMatchObject({ action: 'replace', impact: 'data-loss', keepable: true });
  expect(await renderPlan(await model.plan(), { paint: (_, text) => text })).toContain('keep_data: true');
  model.on('other', flagless, { vol: flagless });
  expect((await model.plan()).changes.filter(({ keepable }) => keepable).map(({ address }) => address)).toEqual(
    expect.arrayContaining(['db', 'vol']),
  );
  model.on('main', { ...flagless, name: 'db2', flavor: 'big' });
  expect(await model.change()).not.toHaveProperty('keepable');
});

test('a rename is an update, with what the kind says of it', async () => {
  const model = await stack();
  const { id, marker } = model.object('db');
  model.on('main', { name: 'db2' });
  expect(await model.change()).toMatchObject({ action: 'update', caveats: ['its guest keeps its host name'] });
  await model.apply();
  expect(model.object('db2')).toMatchObject({ id, marker });
});

test.each([
  ['a field of its own', 'main', { flavor: 'big' }, {}, 'db', /flavor cannot change/],
  ['its root disk', 'main', { disk: 'c' }, {}, 'db', /cannot keep the data/],
  ['another disk', 'main', { data: 'c' }, {}, 'db.disks["data"]', /flavor cannot change/],
  ['a dropped disk', 'main', { data: null }, {}, 'db.disks["data"]', /no longer in the manifest/],
  ['another base', 'main', {}, { image: { flavor: 'new' } }, 'db', /base cannot change/],
  ['another base on another host', 'other', {}, { image: { flavor: 'new' } }, 'db', /base cannot change/],
])('an edit that loses data is refused, and --replace allows it: %s', async (_, host, db, others, address, why) => {
  const model = await stack();
  model.on(host, db, others);
  await expect(model.plan()).rejects.toMatchObject({
    diagnostics: [{ message: expect.stringMatching(why), remedy: expect.stringContaining(`--replace '${address}'`) }],
  });
  await model.apply({ replace: [address] });
  expect(await model.actions()).toEqual([]);
});

test('a machine does not move without the volume that it writes to', async () => {
  const model = await stack();
  await model.on('main', {}, { vol: { lifecycle: {} } }).apply();
  await expect(model.on('other', {}, { vol: { lifecycle: {} } }).plan()).rejects.toThrow(/writes to vol/);
});

test('replace_on and a removal are requests, which the flag does not refuse', async () => {
  const model = await stack();
  const triggered = (value) => ({ lifecycle: { keep_data: true, replace_on: [ref(value)] } });
  await model.on('main', triggered(1)).apply();
  expect(await model.on('main', triggered(2)).actions()).toContain('replace db');
  expect(await model.declare({}, { providers }).actions()).toContain('delete db');
});

test('a move keeps the id and the data, and replaces nothing that depends on the machine', async () => {
  const model = await stack();
  const watcher = { provider: 'main', flavor: ref('db.id'), lifecycle: { replace_on: [ref('db')] } };
  const db = { lifecycle: { keep_data: true, protect: true } };
  await model.on('main', db, { watcher }).apply();
  const { id, marker } = model.object('db');
  model.on('other', db, { watcher });
  expect(await model.change()).toMatchObject({
    ...{ action: 'update', impact: 'restart' },
    fields: [{ path: 'provider', before: 'main', after: 'other' }],
  });
  expect(await model.change('watcher')).toBeUndefined();
  await model.apply();
  expect([namesOn(model.host), namesOn(model.other)]).toEqual([['watcher'], ['db', 'image', 'part', 'part', 'vol']]);
  expect(model.other.get(id)).toMatchObject({ marker, running: true });
  expect(await model.actions()).toEqual([]);
});

test('a machine that ignores its power runs again after a move', async () => {
  const model = await stack();
  await model.on('other', { lifecycle: { keep_data: true, ignore_changes: ['running'] } }).apply();
  expect(model.other.named('db')).toMatchObject([{ running: true }]);
});

test('the room for all the copies is added up at plan', async () => {
  const model = await stack();
  model.other.freeBytes = 4000;
  await expect(model.on('other').plan()).rejects.toThrow(/the pool on other has .* free, but moving .* takes 4/);
});

test('if the copy fails, the source runs again and the copies go', async () => {
  const model = await stack();
  model.other.network = async ({ verb, name, land }) => {
    if (`${verb} ${name}` === 'copy db') throw new HostError('no space left', 'refused');
    return land();
  };
  const { failures } = await model.on('other').tryApply();
  expect(failures).toMatchObject([{ address: 'db', step: 'copy', message: 'no space left' }]);
  expect([model.object('db').running, namesOn(model.other)]).toEqual([true, ['image']]);
});

test("a stranger's object that takes the name of a copy after the plan is not deleted with the copies", async () => {
  const model = await stack();
  const stranger = { id: '/vol', kind: 'model.unmarked', name: 'vol', values: {}, holds: {}, whole: false };
  const calls = [];
  model.other.network = async ({ verb, name, land }) => calls.push(`${verb} ${name}`) && land();
  const { failures } = await model.on('other').tryApply({ onPlan: () => model.other.add(stranger, true) });
  expect(failures).toMatchObject([{ message: '/vol already exists' }]);
  expect(calls.slice(calls.indexOf('make vol'))).not.toContain('delete vol');
  expect([model.object('db').running, namesOn(model.other)]).toEqual([true, ['image', 'vol']]);
});

test('a machine that was started after the plan is not shut down for its move', async () => {
  const model = await stack();
  await model.on('main', { running: false }).apply();
  const onPlan = () => Object.assign(model.object('db'), { running: true });
  const { failures } = await model.on('other', { running: false }).tryApply({ onPlan });
  expect(failures).toMatchObject([{ message: 'it has been started since the plan was made' }]);
  expect(model.object('db').running).toBe(true);
});

test('while the target of a cut-off live move does not answer, the source is not started', async () => {
  const model = await stack({ live: true });
  model.on('other');
  expect(await model.change()).toMatchObject({ impact: 'live' });
  const onCommit = async ({ journal }, write) => {
    if (model.other.named('db')[0]?.tookOver && journal) throw new Error('simulated crash');
    return write();
  };
  await expect(model.tryApply({ onCommit })).rejects.toThrow('simulated crash');
  model.other.down = true;
  const { diagnostics } = await model.on('main').plan();
  expect(diagnostics.map(({ message }) => message).join()).toContain('not known which copy has the newest data');
  await model.tryApply();
  expect(model.object('db').running).toBe(false);

  model.other.down = false;
  model.other.named('db')[0].written = 7;
  await model.apply();
  expect([model.object('db'), model.other.ours()]).toMatchObject([{ running: true, written: 7 }, []]);
});

test('with undo on the source is kept, and --restore brings it back once the target is lost', async () => {
  const model = await stack({ undo: { keep: '7d' } });
  const { marker } = model.object('db');
  expect(await model.on('other').change()).toMatchObject({ undoable: true });
  await model.apply();
  expect([namesOn(model.host), model.host.ours().length]).toEqual([[], 5]);
  model.other.objects.clear();
  await model.on('main').apply({ restore: true });
  expect(model.object('db')).toMatchObject({ marker, running: true });
  expect(await model.actions()).toEqual([]);
});

test('rolling moves one machine at a time', async () => {
  const model = new Model((kind) => withRelocation(kind));
  const node = {
    count: 2,
    name: `n${ref('index')}`,
    running: true,
    disk: 'a',
    lifecycle: { keep_data: true, rolling: 1 },
  };
  await model.declare({ node: { ...node, provider: 'main' } }, { providers }).apply();
  const power = [];
  for (const host of [model.host, model.other])
    host.network = async ({ verb, name, id, land }) => {
      if (verb === 'start' || (verb === 'shut down' && host.get(id).running)) power.push(`${verb} ${name}`);
      return land();
    };
  await model.declare({ node: { ...node, provider: 'other' } }, { providers }).apply();
  expect(power).toEqual(['shut down n0', 'start n0', 'shut down n1', 'start n1']);
});

/** Kills the apply at the first commit of a step after which `isDue` holds. */
async function killWhen(model, isDue) {
  let dead = false;
  const onCommit = async (commit, write) => {
    dead ||= isDue(commit);
    if (dead) throw new Error('simulated crash');
    return write();
  };
  await expect(model.tryApply({ onCommit, parallelism: 1 })).rejects.toThrow('simulated crash');
}

const isSwitch = ({ put = [] }) => put.some(({ movedTo }) => movedTo);
const afterSwitch = () => {
  let switched = false;
  return (commit) => {
    const was = switched;
    switched ||= isSwitch(commit);
    return was;
  };
};
const forget = (model, address, provider) => removeRecords(actionIn(model.setting)[0], address, provider);

test.each([
  ['before', () => isSwitch, 'host', 'main', 'other'],
  ['after', afterSwitch, 'other', 'other', 'main'],
])(
  'if the object vanishes %s the switch, its spare is not deleted, and can take its place',
  async (_, when, side, lost, left) => {
    const model = await stack();
    const { marker } = model.object('vol');
    await killWhen(model.on('other'), when());
    model[side].objects.clear();
    await expect(model.on(left).plan()).rejects.toThrow(/vol: keep_data cannot keep the data: it has gone from/);
    await forget(model, undefined, lost);
    await model.apply();
    const host = left === 'main' ? model.host : model.other;
    expect([host.named('vol'), host.named('db')]).toMatchObject([[{ marker }], [{ running: true }]]);
    expect([namesOn(host).length, await model.actions()]).toEqual([5, []]);
  },
);

test.each([
  ['target', () => isSwitch, 'other', 'host', 'main'],
  ['source', afterSwitch, 'host', 'other', 'other'],
])('a lost %s does not keep the machine off', async (_, when, lost, left, provider) => {
  const model = await stack();
  await killWhen(model.on('other'), when());
  model[lost].down = true;
  expect(await model.on(provider).tryApply()).toMatchObject({ result: 'failed', failures: [] });
  expect(model[left].named('db')).toMatchObject([{ running: true }]);
});

test('after a cut-off live move, only a whole side can be forgotten', async () => {
  const model = await stack({ live: true });
  await killWhen(model.on('other'), () => !!model.other.named('db')[0]?.tookOver);
  await expect(forget(model, 'db')).rejects.toThrow('the move of db was cut off');
  model.host.down = true;
  await forget(model, undefined, 'main');
  await model.apply();
  expect([namesOn(model.other).length, await model.actions()]).toEqual([5, []]);
});

test.each([() => isSwitch, afterSwitch])(
  'a machine that ignores its power runs again after a killed move',
  async (when) => {
    const model = await stack();
    await killWhen(model.on('other', { lifecycle: { keep_data: true, ignore_changes: ['running'] } }), when());
    await model.apply();
    expect(model.other.named('db')).toMatchObject([{ running: true }]);
  },
);

test('a machine moves and gets a new disk in one apply', async () => {
  const model = await stack();
  await model.on('other', { data: 'c' }).apply({ replace: ['db.disks["data"]'] });
  expect([namesOn(model.host), await model.actions()]).toEqual([[], []]);
});

test('a volume does not move from under a retained machine', async () => {
  const model = await stack();
  const retained = { lifecycle: { retain: true } };
  await model.on('main', retained).apply();
  await expect(model.on('other', retained).plan()).rejects.toThrow('the retained db writes to it');
});
