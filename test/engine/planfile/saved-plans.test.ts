import { expect, test } from 'vitest';
import { memoryFiles } from '../../../fixtures/in-process.ts';
import { findDrift } from '../../../src/engine/actions/drift.ts';
import { applyPlan } from '../../../src/engine/apply/apply.ts';
import { makePlan } from '../../../src/engine/plan/plan.ts';
import { record, replay } from '../../../src/engine/planfile/inputs.ts';
import { readPlanFile, remakePlan, writePlanFile } from '../../../src/engine/planfile/plan-file.ts';
import { amended, Model, ref } from '../../support/model.ts';
import { locked, sessionOf, sourceOf } from '../../support/session.ts';

async function save(model: Model, options = {}, passphrase?: string) {
  const recording = record(sourceOf(model));
  const session = await sessionOf(model, recording.source);
  return writePlanFile(session, await makePlan(session, options), { options, inputs: recording.inputs() }, passphrase);
}

/** In another folder, which is empty. Returns the writes that took effect. */
function applySaved(model: Model, text: string, passphrase?: string) {
  const saved = readPlanFile(text, 'the file', passphrase);
  const source = replay(
    saved.inputs,
    '/another/checkout',
    saved.stack,
    memoryFiles(() => ({})),
  );
  return locked(model, async (state) => {
    const from = model.host.log.length;
    const session = await sessionOf(model, source, state);
    const { failures } = await applyPlan(session, await remakePlan(session, saved), state, {
      parallelism: 1,
      emit() {},
    });
    expect(failures).toEqual([]);
    return model.host.log.slice(from).filter((line) => !line.startsWith('fill'));
  });
}

test('a saved plan embeds its inputs, and works before any state exists', async () => {
  const model = new Model()
    .write('from a file', 'label.txt')
    .declare(
      { a: { label: ref('file("label.txt")'), size: ref('vars.size') }, b: { label: ref('a.serial') } },
      { variables: { size: { type: 'number' } } },
    );
  model.variables.size = '7';
  const text = await save(model);
  expect((await model.setting.store.read()).lineage).toBe('');
  model.declare({ unreviewed: {} }).write('edited', 'label.txt');
  expect(await applySaved(model, text)).toEqual(['make a', 'make b']);
  expect(model.object('a').values).toMatchObject({ label: 'FROM A FILE', size: 7 });
  expect(model.object('b').values.label).toBe(`SERIAL-${model.object('a').id.toUpperCase()}`);
});

test("a saved plan carries the state's lineage and serial, and is refused if either differs", async () => {
  const [model, other] = [new Model().declare({ a: {} }), new Model().declare({ a: {} })];
  const beforeAnyState = await save(model);
  await Promise.all([model.apply(), other.apply()]);
  await expect(applySaved(model, beforeAnyState)).rejects.toThrow('the state has changed');

  const text = await save(model.declare({ a: {}, b: {} }));
  expect((await other.setting.store.read()).serial).toBe((await model.setting.store.read()).serial);
  await expect(applySaved(other, text)).rejects.toThrow('made against another state');
  await model.declare({ a: { size: 1 } }).apply();
  await expect(applySaved(model, text)).rejects.toThrow('the state has changed');
  expect([...model.names(), ...other.names()]).toEqual(['a', 'a']);
});

test.each([
  ['updates', { a: { size: 2 } }],
  ['replaces', { a: { size: 1, flavor: 'new' } }],
  ['deletes', {}],
])('it is refused if an object that it %s has changed', async (_, resources) => {
  const model = new Model().declare({ a: { size: 1 } });
  await model.apply();
  const text = await save(model.declare(resources));
  model.object('a').values.size = 9;
  await expect(applySaved(model, text)).rejects.toThrow('a: the saved plan is stale: size changed on the host');
  model.host.objects.clear();
  await expect(applySaved(model, text)).rejects.toThrow('a: the saved plan is stale');
  expect(model.names()).toEqual([]);
});

test('it is refused if a digest that it pinned has changed', async () => {
  let digest = 'sha256:1';
  const model = new Model((kind) =>
    amended(kind, { plan: { derive: () => async () => ({ flavor: digest }) } }),
  ).declare({ a: {} });
  const text = await save(model);
  digest = 'sha256:2';
  await expect(applySaved(model, text)).rejects.toThrow('flavor is not what was reviewed');
  digest = 'sha256:1';
  expect(await applySaved(model, text)).toEqual(['make a']);
});

test('drift elsewhere neither stops a saved plan nor is fixed by it', async () => {
  const model = new Model().declare({ a: { size: 1 }, gone: {} });
  await model.apply();
  const text = await save(model.declare({ a: { size: 1 }, gone: {}, b: { base: ref('a') } }));
  model.object('a').values.size = 9;
  model.host.delete(model.object('gone').id);
  expect(await applySaved(model, text)).toEqual(['make b']);
  expect(await model.actions()).toEqual(['update a', 'create gone']);
});

test('it keeps --target, --replace, --destroy and imports', async () => {
  const model = new Model().declare({ a: {}, b: {} });
  expect(await applySaved(model, await save(model, { target: ['a'] }))).toEqual(['make a']);
  expect(await applySaved(model, await save(model, { replace: ['a'], exclude: ['b'] }))).toEqual([
    'delete a',
    'make a',
  ]);
  model.host.add({ id: 'x', kind: 'model.chosen', name: 'old', values: {}, holds: {}, whole: true }, true);
  model.declare({ a: {}, old: { import: 'old' }, c: { base: ref('old') } });
  expect(await applySaved(model, await save(model))).toEqual(['make c']);
  expect((await applySaved(model, await save(model, { destroy: true }))).sort()).toEqual([
    'delete a',
    'delete c',
    'delete old',
  ]);
});

test.each([
  [
    'a sensitive variable',
    { a: { secret: ref('vars.key') } },
    { variables: { key: { sensitive: true, default: 'canary-7f3a9' } } },
  ],
  ["a provider's password", { a: {} }, { providers: { model: { password: 'abc' } } }],
  // Too short to be masked, and not named like a credential, so only the driver's list can catch it.
  ['a setting that its driver lists as a credential', { a: {} }, { providers: { model: { pin: 'zq7' } } }],
  ['such a setting from an expression', { a: {} }, { providers: { model: { pin: ref('"zq" + "7"') } } }],
  [
    'such a setting in a provider that is turned off',
    { a: {} },
    { providers: { model: {}, off: { driver: 'model', when: false, pin: 'zq7' } } },
  ],
])('a plan that holds %s needs a passphrase, and is then unreadable', async (_, resources, rest) => {
  const model = new Model().declare(resources, rest);
  await expect(save(model)).rejects.toThrow('this plan holds a secret');
  const text = await save(model, {}, 'open sesame');
  expect(Object.keys(JSON.parse(text))).toEqual(['format', 'format_version', 'sealed']);
  expect(() => readPlanFile(text, 'it', undefined)).toThrow('it is encrypted');
  expect(() => readPlanFile(text, 'it', 'wrong')).toThrow('the passphrase does not open it');
  expect(await applySaved(model, text, 'open sesame')).toEqual(['make a']);
});

test('a plan whose provider sets none of its credentials needs no passphrase', async () => {
  const model = new Model().declare({ a: {} }, { providers: { model: { host: 'main', pin: null } } });
  expect(await applySaved(model, await save(model))).toEqual(['make a']);
});

test('a file that was cut short, edited, or saved by a newer vmctl is refused', async () => {
  const text = await save(new Model().declare({ a: {} }));
  const read = (altered: string) => () => readPlanFile(altered, 'it', undefined);
  expect(read(text.slice(0, -20))).toThrow('is not a saved plan');
  expect(read(text.replace('"serial": 0', '"serial": 4'))).toThrow('was altered');
  expect(read(text.replace('"format_version": 1', '"format_version": 2'))).toThrow('newer vmctl');
});

test("drift is what changed behind vmctl's back: not edits, ignored fields or the host's own spelling", async () => {
  const quiet = { size: 1, label: 'lower', lifecycle: { ignore_changes: ['size'] } };
  const model = new Model().declare({ a: { size: 1 }, edited: { size: 1 }, gone: {}, quiet });
  await model.apply();
  model.declare({ a: { size: 3 }, edited: { size: 2 }, added: {}, quiet });
  const drift = async (options = {}) => (await findDrift(await sessionOf(model), options)).changes;
  expect(await drift()).toEqual([]);
  for (const name of ['a', 'quiet']) model.object(name).values.size = 9;
  model.host.delete(model.object('gone').id);
  expect(await drift()).toMatchObject([
    { address: 'a', action: 'update', fields: [{ path: 'size', before: 1, after: 9 }] },
    { address: 'gone', action: 'delete' },
  ]);
  expect(await drift({ exclude: ['a'] })).toMatchObject([{ address: 'gone' }]);
  model.host.down = true;
  expect(await findDrift(await sessionOf(model), {})).toMatchObject({
    changes: [],
    diagnostics: [{ severity: 'error' }],
  });
});

test('a saved plan is stale once the object that it deletes has gained a snapshot', async () => {
  const snapshots = ['snapshot "old"'];
  const extras = async () => snapshots.map((what) => ({ what }));
  const model = new Model((kind) => amended(kind, { read: { extras } })).declare({ a: {} });
  await model.apply();
  const text = await save(model.declare({}));
  snapshots.push('snapshot "new"');
  await expect(applySaved(model, text)).rejects.toThrow('stale: snapshot "new" would go with it');
  snapshots.pop();
  expect(await applySaved(model, text)).toEqual(['delete a']);
});
