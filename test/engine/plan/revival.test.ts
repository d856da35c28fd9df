import { expect, test } from 'vitest';
import { Interrupted } from '../../../src/util/errors.ts';
import { amended, Model, ref } from '../../support/model.ts';

const createFirst = { lifecycle: { create_before_destroy: true } };
const markers = (model: Model) => model.host.ours().map(({ marker }) => marker);
const range = (length: number) => Array.from({ length }, (_, at) => at);

async function established(resources, adjust?) {
  const model = new Model(adjust).declare(resources);
  await model.apply();
  return { model, before: markers(model) };
}

/** Taints every current resource. */
async function taint(model: Model) {
  const put = (await model.records()).filter(({ owner, deposed }) => !owner && !deposed);
  const state = await model.setting.store.lock({
    command: 'taint',
    timeoutMs: 0,
    signal: new AbortController().signal,
  });
  await state.commit({ put: put.map((record) => ({ ...record, taint: 'manual' })) });
  await state.release();
}

// The new disk and the new machine take 8 commits, and the 9th is the intent to delete the old machine.
test.each(range(9))('a replacement that is killed at commit %i and reverted keeps the old machine', async (at) => {
  const old = { vm: { name: 'v1', disk: 'x', ...createFirst } };
  const { model, before } = await established(old);
  await model.declare({ vm: { name: 'v2', disk: 'x', ...createFirst } }).crash(at, at % 2 === 0);
  await model.declare(old).apply();
  expect(markers(model)).toEqual(before);
  expect(await model.statuses()).toEqual(['vm ready', 'vm.disks["root"] ready']);
  expect(await model.actions()).toEqual([]);
});

test('the plan says which object comes back, and which goes', async () => {
  const { model } = await established({ vm: { name: 'v1', ...createFirst } });
  await model
    .declare({ vm: { name: 'v2', wait: true, ...createFirst } })
    .fail('wait v2')
    .tryApply();
  expect((await model.declare({ vm: { name: 'v1', ...createFirst } }).plan()).changes).toMatchObject([
    { action: 'delete', impact: 'data-loss', reason: 'it was made for a replacement that is called off' },
    { action: 'resume', impact: 'none', reason: 'its replacement is called off' },
  ]);
});

test('a third manifest that the old machine can take in place updates it', async () => {
  const { model, before } = await established({ vm: { name: 'v1', disk: 'x', ...createFirst } });
  await model.declare({ vm: { name: 'v2', disk: 'x', ...createFirst } }).crash(7, true);
  expect(await model.declare({ vm: { name: 'v1', disk: 'x', size: 2 } }).apply()).toEqual([
    'edit v1',
    'delete v2',
    'delete part',
  ]);
  expect(markers(model)).toEqual(before);
});

test('protect keeps a successor that has been in service', async () => {
  const { model } = await established({ vm: { name: 'v1', ...createFirst } });
  await model
    .declare({ vm: { name: 'v2', ...createFirst } })
    .fail('delete v1')
    .tryApply();
  await expect(model.declare({ vm: { name: 'v1', lifecycle: { protect: true } } }).plan()).rejects.toThrow('protected');
});

test('a deposed object keeps the digest that it pinned', async () => {
  let published = 'one';
  const derive =
    ({ name }, pinned) =>
    async () => ({ digest: pinned?.name === name ? pinned.digest : published });
  const image = (name) => ({ image: { kind: 'model.unmarked', name } });
  const { model, before } = await established(image('v1'), (kind) => amended(kind, { plan: { derive } }));
  await model.declare(image('v2')).fail('delete v1').tryApply();
  published = 'two';
  await model.fail(undefined).declare(image('v1')).apply();
  expect(markers(model)).toEqual(before);
});

test('a delete that has only shut the machine down is called off, and the machine is started again', async () => {
  const old = { vm: { disk: 'x', running: true } };
  const { model, before } = await established(old);
  await model.declare({}).crash(2, true);
  expect((await model.declare(old).plan()).changes).toMatchObject([
    { address: 'vm', impact: 'live', reason: 'its deletion is called off' },
  ]);
  await model.apply();
  expect(markers(model)).toEqual(before);
  expect(model.object('vm').running).toBe(true);
});

test('a guest that may still obey an interrupted shutdown is restarted, and the plan says so', async () => {
  const { model } = await established({ vm: { running: true } });
  await model.declare({}).fail('shut down vm', 'unknown').tryApply();
  expect(
    (
      await model
        .fail(undefined)
        .declare({ vm: { running: true } })
        .plan()
    ).changes,
  ).toMatchObject([{ impact: 'restart' }]);
  expect(await model.apply()).toContain('restart vm');
});

test.each([
  ['is gone', {}, 1],
  ['is past saving', { wipe: true }, 2],
])('a machine that %s is made again on its disks', async (_, fields, at) => {
  const old = { vm: { disk: 'x', data: 'y', ...fields } };
  const { model } = await established(old);
  const { holds } = model.object('vm');
  await model.declare({}).crash(at, true);
  await model.declare(old).apply();
  expect(model.object('vm').holds).toEqual(holds);
  expect(await model.actions()).toEqual([]);
});

test('of a machine whose root disk is gone too, the other disk is kept', async () => {
  const old = { vm: { disk: 'x', data: 'y' } };
  const { model } = await established(old);
  const { part, extra } = model.object('vm').holds;
  await model
    .declare({})
    .fail(`delete ${model.host.get(extra).name}`)
    .tryApply();
  await model.fail(undefined).declare(old).apply();
  expect(model.object('vm').holds.extra).toBe(extra);
  expect(model.object('vm').holds.part).not.toBe(part);
});

test('of a deleted machine whose root disk somebody else has deleted, the other disk is kept', async () => {
  const old = { vm: { disk: 'x', data: 'y' } };
  const { model } = await established(old);
  const { part, extra } = model.object('vm').holds;
  await model.declare({}).crash(1, false);
  model.host.objects.delete(part);
  await model.declare(old).apply();
  expect(model.object('vm').holds.extra).toBe(extra);
});

test('a replacement for a new root disk rebuilds the other disk too, wherever it is killed', async () => {
  const { model } = await established({ vm: { disk: 'x', data: 'y' } });
  const { extra } = model.object('vm').holds;
  await model
    .declare({ vm: { disk: 'z', data: 'y' } })
    .fail(`delete ${model.host.get(extra).name}`)
    .tryApply();
  await model.fail(undefined).apply();
  expect(model.host.objects.has(extra)).toBe(false);
});

test('a taint outlasts an interrupted replacement', async () => {
  const { model, before } = await established({ vm: { disk: 'x' } });
  await taint(model);
  await model.crash(1, true);
  await model.apply();
  expect(markers(model).filter((marker) => before.includes(marker))).toEqual([]);
});

test('a roll that stopped at its first node is reverted without touching the others', async () => {
  const roll = (image: string) => ({
    image: { name: image, ...createFirst },
    node: { count: 3, name: `n${ref('index')}`, base: ref('image'), disk: 'x', wait: true, lifecycle: { rolling: 1 } },
  });
  const { model } = await established(roll('good'));
  const { marker } = model.object('good');
  await model.declare(roll('blank')).fail('wait n0').tryApply();
  const writes = await model.fail(undefined).declare(roll('good')).apply();
  expect(writes.sort()).toEqual(['delete blank', 'delete n0', 'delete part', 'make n0', 'make part']);
  expect(model.object('good').marker).toBe(marker);
});

test('Ctrl-C before the first step of a delete changes nothing', async () => {
  const { model } = await established({ vm: { disk: 'x' } });
  const stop = new AbortController();
  await model.declare({}).tryApply({ signal: stop.signal, onEvent: () => stop.abort(new Interrupted()) });
  expect(await model.declare({ vm: { disk: 'x' } }).actions()).toEqual([]);
});

test('what a resumed create finds beyond its plan, the next plan announces', async () => {
  const model = new Model().declare({ vm: { flavor: 'a', running: true } });
  await model.crash(4, true);
  model.object('vm').values.flavor = 'by hand';
  expect((await model.tryApply()).failures).toMatchObject([
    { message: 'flavor now needs more than the plan announced' },
  ]);
  expect(await model.actions()).toEqual(['replace vm']);
  await model.apply();
});

test('ignore_changes does not leave an interrupted create unfinished', async () => {
  const leavesPowerToUpdate = (kind) =>
    amended(kind, {
      write: {
        create: (context) =>
          kind.write.create(Object.create(context, { spec: { value: { ...context.spec, running: false } } })),
      },
    });
  const model = new Model(leavesPowerToUpdate).declare({
    vm: { running: true, lifecycle: { ignore_changes: ['running'] } },
  });
  await model.crash(2, true);
  await model.apply();
  expect(model.object('vm').running).toBe(true);
});

test('an interrupted --replace is called off while the new object is half-made', async () => {
  const { model, before } = await established({ data: { kind: 'model.assigned', ...createFirst } });
  await model.crash(1, true, { replace: ['data'] });
  await model.apply();
  expect(markers(model)).toEqual(before);
});

/** v2 has replaced v1, whose disk is still there. Returns that disk's id. */
async function withOldDiskLeft() {
  const { model } = await established({ vm: { name: 'v1', disk: 'x', ...createFirst } });
  const { part } = model.object('v1').holds;
  await model
    .declare({ vm: { name: 'v2', disk: 'x', ...createFirst } })
    .fail(`delete ${model.host.get(part).name}`)
    .tryApply();
  return { model: model.fail(undefined).declare({ vm: { name: 'v1', disk: 'x', ...createFirst } }), part };
}

test.each([
  ['is killed', (model) => model.crash(0, true)],
  ['is refused', (model) => model.fail('make v1').tryApply()],
  ['fails halfway', (model) => model.fail('fill v1').tryApply()],
])('if making a machine again on its disk %s, the next apply still keeps the disk', async (_, interrupt) => {
  const { model, part } = await withOldDiskLeft();
  await interrupt(model);
  await model.fail(undefined).apply();
  expect(model.object('v1').holds.part).toBe(part);
  expect(model.names()).toEqual(['part', 'v1']);
});

test.each(range(8))(
  'a moved_from that is added after a kill at commit %i keeps a disk that is still there',
  async (at) => {
    const { model } = await established({ vm: { disk: 'x' } });
    const { part } = model.object('vm').holds;
    const renamed = { name: 'vm', disk: 'x' };
    await model.declare({ db: renamed }).crash(at, true);
    const wasLeft = model.host.objects.has(part);
    await model.declare({ db: { ...renamed, moved_from: 'vm' } }).apply();
    expect(model.object('vm').holds.part === part).toBe(wasLeft);
    expect(model.names()).toEqual(['part', 'vm']);
    expect(await model.actions()).toEqual([]);
  },
);

test('a delete that was refused after it had wiped the data is not called off', async () => {
  const { model } = await established({ data: { wipe: true } });
  await model.declare({}).fail('delete data').tryApply();
  expect(
    await model
      .fail(undefined)
      .declare({ data: { wipe: true } })
      .actions(),
  ).toEqual(['replace data']);
});

test('protect lets a partly deleted machine be made again on its disk', async () => {
  const { model } = await established({ vm: { disk: 'x', wipe: true } });
  const { part } = model.object('vm').holds;
  await model.declare({}).crash(2, true);
  await model.declare({ vm: { disk: 'x', wipe: true, lifecycle: { protect: true } } }).apply();
  expect(model.object('vm').holds.part).toBe(part);
});

test('a taint asks for a new object, and does not bring the old one back', async () => {
  const { model } = await established({ data: { kind: 'model.assigned', ...createFirst } });
  await model.fail('delete data').tryApply({ replace: ['data'] });
  const before = markers(model);
  await taint(model);
  await model.fail(undefined).apply();
  expect(markers(model).filter((marker) => before.includes(marker))).toEqual([]);
});

test('a resource that a run leaves out keeps its records', async () => {
  const { model } = await withOldDiskLeft();
  const before = await model.statuses();
  await model.apply({ exclude: ['vm'] });
  expect(await model.statuses()).toEqual(before);
  model.declare({ vm: { name: 'v2', disk: 'x', ...createFirst } });
  expect(await model.actions()).toEqual(['delete vm.disks["root"]']);
});

test('ignore_changes still covers an immutable field that the host rewrote in an interrupted create', async () => {
  const model = new Model().declare({ vm: { flavor: 'a', running: true, lifecycle: { ignore_changes: ['flavor'] } } });
  await model.crash(4, true);
  model.object('vm').values.flavor = 'A';
  expect(await model.apply()).not.toContain('delete vm');
});
