import { expect, test } from 'vitest';
import { actionIn } from '../../../fixtures/in-process.ts';
import { refuseDenied } from '../../../src/engine/actions/deny.ts';
import { applyProject } from '../../../src/engine/index.ts';
import { Model, ref } from '../../support/model.ts';

const small = { kind: 'model.chosen', assert: ref('self.size <= 4'), message: `${ref('self.size')} is too large.` };
const messagesOf = (work) =>
  work.then(
    () => [],
    ({ diagnostics }) => diagnostics.map(({ message }) => message),
  );

function applyWithPolicy(model, checks, options = {}) {
  const [context, request] = actionIn(model.write({ checks }, 'policy/team/rules.yaml').setting);
  const projectSource = () => ({ ...context.projectSource(), policies: ['/project/policy'] });
  return applyProject({ ...context, projectSource }, options, request);
}

test('every failure is reported at once, at the resource, and nothing is done', async () => {
  const resources = {
    web: { count: 2, name: `w${ref('index')}`, size: 5 },
    ok: { size: 1 },
    other: { kind: 'model.assigned', size: 9 },
  };
  const model = new Model().declare(resources, { checks: { small, few: { assert: ref('size(web) < 2') } } });
  await expect(model.tryApply()).rejects.toMatchObject({
    diagnostics: [
      { message: 'check "few" fails' },
      { message: 'check "small" fails for web[0]: 5 is too large.', remedy: expect.stringContaining('vmctl.yaml:2') },
      { message: 'check "small" fails for web[1]: 5 is too large.' },
    ],
  });
  expect(model.names()).toEqual([]);
});

test('a check of values lets an offender be deleted, and a check of changes can forbid that', async () => {
  const model = new Model();
  await model.declare({ db: { size: 9 } }).apply();
  expect(await model.declare({}, { checks: { small } }).actions()).toEqual(['delete db']);
  const keep = { when: ref('self.size > 4'), assert: ref('change.impact != "data-loss"') };
  expect(await messagesOf(model.declare({}, { checks: { keep } }).plan())).toEqual(['check "keep" fails for db']);
  expect(await messagesOf(applyWithPolicy(model.declare({ db: { size: 9 } }), { keep }, { destroy: true }))).toEqual([
    'check "keep" fails for db',
  ]);
  const grows = { assert: ref('change.before == null || self.size >= change.before.size') };
  expect(await messagesOf(model.declare({ db: { size: 8 } }, { checks: { grows } }).plan())).toEqual([
    'check "grows" fails for db',
  ]);
});

test('a change of kind does not get around a check on the old kind', async () => {
  const model = new Model();
  await model.declare({ db: {} }).apply();
  const keep = { kind: 'model.chosen', assert: ref('change.action != "replace"') };
  model.declare({ db: { kind: 'model.assigned' } }, { checks: { keep } });
  expect(await messagesOf(model.plan())).toEqual(['check "keep" fails for db']);
});

test('a check of the whole stack says so if a run leaves out what it reads', async () => {
  const model = new Model().declare({ a: {}, b: {} }, { checks: { named: { assert: ref('a.serial == "x"') } } });
  expect((await model.tryApply({ target: ['b'] })).diagnostics).toMatchObject([
    { severity: 'warning', message: expect.stringContaining('"named" was not made') },
  ]);
});

test('a value that is unknown at plan is checked before its step', async () => {
  const model = new Model().declare(
    { a: {}, b: { label: ref('a.serial') }, c: { flavor: ref('a.serial') } },
    { checks: { plain: { assert: ref('self.label == null || !self.label.startsWith("serial")') } } },
  );
  expect((await model.plan()).diagnostics).toMatchObject([
    { severity: 'notice', message: expect.stringContaining('plain') },
  ]);
  expect((await model.tryApply()).failures).toMatchObject([{ address: 'b', message: 'check "plain" fails for b' }]);
  expect(model.names()).toEqual(['a', 'c']);
});

test('a check that can never be decided in time does not pass', async () => {
  const model = new Model().declare({ a: {} }, { checks: { own: { assert: ref('self.serial != ""') } } });
  expect((await model.tryApply()).failures).toMatchObject([
    { message: expect.stringContaining('cannot be made for a') },
  ]);
  expect(model.names()).toEqual([]);
});

test('a manifest can neither override a policy nor feed it', async () => {
  const model = new Model().declare(
    { db: { size: 9 } },
    { checks: { small: { assert: true } }, variables: { limit: { default: 99 } } },
  );
  expect(await messagesOf(applyWithPolicy(model, { small }))).toEqual(['check "small" fails for db: 9 is too large.']);
  expect(await messagesOf(applyWithPolicy(model, { small: { assert: ref('self.size < vars.limit') } }))).toEqual([
    'vars has no "limit"',
  ]);
  expect(await messagesOf(applyWithPolicy(model, {}))).toEqual(['the policy policy has no checks']);
  expect(await messagesOf(applyWithPolicy(model, { small: { ...small, kind: 'model.chosn' } }))).toEqual([
    'there is no kind "model.chosn"',
  ]);
});

test("a module's checks cover its own resources, and a warning fails nothing", async () => {
  const model = new Model().write({
    resources: { m: { kind: 'module', source: './m' }, big: { kind: 'model.chosen', name: 'big', size: 9 } },
  });
  model.write(
    {
      resources: { vm: { kind: 'model.chosen', name: 'vm', size: 5 } },
      checks: { small: { ...small, severity: 'warning' } },
    },
    'm/vmctl.yaml',
  );
  expect((await model.plan()).diagnostics).toMatchObject([
    { severity: 'warning', message: expect.stringContaining('for m.vm:') },
  ]);
});

test('--allow makes one exception, for an address with its parts', async () => {
  const model = new Model();
  await model.declare({ db: { disk: 'a' }, db2: {} }).apply();
  const { changes } = await model.declare({}).plan();
  const allow = (...addresses) => addresses.map((address) => ({ impact: 'data-loss', address }));
  expect(() => refuseDenied(changes, ['restart'], allow('db'))).toThrow('--deny restart refuses this plan: delete db2');
  expect(() => refuseDenied(changes, ['restart'], [...allow('db'), { impact: 'restart', address: 'db2' }])).toThrow(
    'delete db2',
  );
  refuseDenied(changes, ['restart'], allow('db', 'db2'));
});

test('--target and --exclude can name a provider, and an excluded host is not asked', async () => {
  const providers = { hosts: { driver: 'model', for_each: ['main', 'other'], host: ref('each.key') } };
  const on = (host, size) => ({ provider: `hosts["${host}"]`, size });
  const model = new Model();
  await model.declare({ a: on('main', 1), b: on('other', 1), gone: on('other', 1) }, { providers }).apply();
  const found = { name: undefined, provider: 'hosts["other"]', lookup: { name: 'b' } };
  model.declare(
    { a: on('main', 2), b: on('other', 2), found, c: { ...on('other', 1), base: ref('found') } },
    { providers },
  );
  expect(await model.actions({ target: ['hosts["other"]'] })).toEqual(['update b', 'create c', 'delete gone']);
  model.other.network = () => expect.unreachable();
  expect(await model.apply({ exclude: ['provider.hosts["other"]'] })).toEqual(['edit a']);
  await expect(model.plan({ exclude: ['hosts["othr"]', 'hosts["other"]'] })).rejects.toThrow('matches no resource');
});
