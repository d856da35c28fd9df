/** A plan shows all that an apply does or records, and hides only what is secret. */
import { expect, test } from 'vitest';
import * as z from 'zod';
import { renderMarkdown } from '../../../src/cli/render/markdown.ts';
import { hasWork, planToJson, renderPlan } from '../../../src/cli/render/plan.ts';
import { amended, Model, ref } from '../../support/model.ts';

const PLAIN = { paint: (_, text) => text };
const textOf = async (model: Model) => renderPlan(await model.plan(), PLAIN);
const jsonOf = async (model: Model) => JSON.parse(JSON.stringify(planToJson(await model.plan())));

test.each(['protect', 'retain', 'create_before_destroy'])('setting and dropping %s is planned', async (flag) => {
  const model = new Model().declare({ vm: { disk: 'x' } });
  await model.apply();
  for (const value of [true, false]) {
    model.declare({ vm: { disk: 'x', lifecycle: { [flag]: value } } });
    expect(await textOf(model)).toBe(
      `~ update vm (model.chosen)\n    lifecycle.${flag}: ${!value} → ${value}\n\nPlan: 1 to update.`,
    );
    const from = model.host.log.length;
    expect((await model.tryApply()).done).toEqual({ update: 1 });
    expect([model.host.log.slice(from), await model.actions()]).toEqual([[], []]);
  }
});

test('a create shows its lifecycle flags', async () =>
  expect(await textOf(new Model().declare({ vm: { lifecycle: { protect: true } } }))).toContain(
    'lifecycle.protect: true',
  ));

test('an output that is added, changed or dropped is planned, and a secret one is hidden', async () => {
  const model = new Model().declare(
    { vm: {} },
    { outputs: { same: 1, edited: 1, dropped: 1, serial: ref('vm.serial') } },
  );
  expect(await textOf(model)).toContain('serial: (vm.serial, known after apply)');
  await model.apply();
  expect(hasWork(await model.plan())).toBe(false);
  model.declare({ vm: {} }, { outputs: { same: 1, edited: 2, serial: ref('vm.serial'), key: ref('sensitive("k")') } });
  expect(await textOf(model)).toBe(
    '~ record outputs\n    edited: 1 → 2\n    key: (sensitive)\n    dropped: 1 → (unset)\n\nPlan: only outputs change.',
  );
  expect((await jsonOf(model)).outputs).toEqual([
    { path: 'edited', before: 1, after: 2 },
    { path: 'key', sensitive: true },
    { path: 'dropped', before: 1, after: null },
  ]);
  expect(await renderMarkdown(await model.plan())).toContain('edited: 1 → 2');
  expect(hasWork(await model.plan())).toBe(true);
});

test('an output that only catches up with the host is shown, but is no pending change', async () => {
  const model = new Model().declare({ vm: {} }, { outputs: { serial: ref('vm.serial') } });
  await model.apply();
  model.host.network = async ({ land }) => ({ ...land(), attributes: { serial: 'new' } });
  expect(await textOf(model)).toMatch(/→ new\n\nNo changes/s);
  expect(hasWork(await model.plan())).toBe(false);
});

/** Adds fields that the host does not report, so a plan compares them with what was last applied. */
function withCollections() {
  const rule = z.strictObject({ port: z.int(), protocol: z.string().default('tcp'), key: z.string().optional() });
  const fields = { env: z.record(z.string(), z.string()), args: z.array(z.string()), rules: z.array(rule) };
  const show = (rules) => rules?.map((one) => ({ ...one, from: 'anywhere' }));
  const rules = { env: 'live', args: 'live', rules: { effect: 'live', unordered: true, show } };
  return new Model((kind) => {
    const schema = kind.meta.schema.extend(z.object(fields).partial().shape);
    return amended(kind, { meta: { schema, rules: { ...kind.meta.rules, ...rules } } });
  });
}

/** The lines of the fields of a plan from `before` to `after`. */
async function edit(before, after) {
  const model = withCollections();
  if (before) await model.declare({ vm: before }).apply();
  const text = await textOf(
    model.declare({ vm: after, ...(JSON.stringify(after).includes('other.') && { other: {} }) }),
  );
  return { model, lines: text.slice(text.indexOf(' vm ')).match(/(?<=^ {4}).*/gm) };
}

// Shorter than the secrets that are masked wherever they occur, so only the plan's own rule can hide them.
const secret = (text: string) => ref(`sensitive("${text}")`);

test('a list is compared item by item, in any order if it is a set, with what the kind spells out', async () => {
  const rules = (...ports) => ({ rules: ports.map((port) => ({ port })) });
  expect((await edit(rules(22, 80, 443), rules(443, 22, 8080))).lines).toEqual([
    'rules:',
    '  (2 unchanged)',
    '  - {port: 80, protocol: tcp, from: anywhere}',
    '  + {port: 8080, protocol: tcp, from: anywhere}',
  ]);
});

test('only the secret or unknown items of a new map or list are hidden', async () => {
  const { model, lines } = await edit(undefined, {
    env: { A: 'a', B: secret('s1'), C: ref('other.serial') },
    args: ['run', secret('s2')],
  });
  expect(lines).toEqual([
    'name: vm',
    'env: {A: a, B: (sensitive), C: (other.serial, known after apply)}',
    'args: [run, (sensitive)]',
  ]);
  expect((await jsonOf(model)).changes[1].fields[1]).toEqual({
    ...{ path: 'env', before: null, unknown: true, sensitive: true },
    after: { A: 'a', B: '(sensitive)', C: '(known after apply)' },
  });
});

test.each([
  [
    'a public entry beside a secret',
    { env: { A: 'a', B: secret('s1') } },
    { env: { A: 'b', B: secret('s1') } },
    ['env.A: a → b'],
  ],
  [
    'a secret entry',
    { env: { A: 'a', B: secret('s1') } },
    { env: { A: 'a', B: secret('s2') } },
    ['env.B: (sensitive)'],
  ],
  ['a dropped secret', { env: { A: 'a', B: secret('s1') } }, { env: { A: 'a' } }, ['env.B: (sensitive)']],
  ['an entry that becomes secret', { env: { A: 's1' } }, { env: { A: secret('s2') } }, ['env.A: (sensitive)']],
  [
    'a map that is secret as a whole',
    { env: ref('sensitive({"A": "s1"})') },
    { env: ref('sensitive({"A": "s2"})') },
    ['env.A: (sensitive)'],
  ],
  [
    'a secret item of a list',
    { args: ['run', secret('s1')] },
    { args: ['run', secret('s2'), 'now'] },
    ['args:', '  (1 unchanged)', '  - (sensitive)', '  + (sensitive)', '  + now'],
  ],
  [
    'a secret that is also written in the clear',
    undefined,
    { args: ['s1', secret('s1'), 'x'] },
    ['name: vm', 'args: [(sensitive), (sensitive), x]'],
  ],
])('%s', async (_, before, after, expected) => {
  const { model, lines } = await edit(before, after);
  expect(lines).toEqual(expected);
  expect(JSON.stringify(await jsonOf(model))).not.toMatch(/\bs[12]\b/);
});

test('an item that stays and becomes secret is hidden on both sides', async () => {
  const { model } = await edit({ args: ['s1', secret('s2')] }, { args: [secret('s1'), secret('s2'), 'x'] });
  expect((await jsonOf(model)).changes[0].fields[0].before).toEqual(['(sensitive)', '(sensitive)']);
});

test('an old secret that ignore_changes has kept stays hidden', async () => {
  const model = withCollections();
  await model.declare({ vm: { env: { A: secret('s1') } } }).apply();
  await model.declare({ vm: { env: { A: 'x' }, lifecycle: { ignore_changes: ['env.A'] } } }).apply();
  expect(await textOf(model.declare({ vm: { env: { A: 'x' } } }))).toContain('env.A: (sensitive)\n');
});

test('an item that is secret as a whole shows nothing through the public items beside it', async () => {
  const rules = [ref('sensitive({"port": 7, "key": "s1"})'), { port: 22, key: 'open' }];
  expect((await edit(undefined, { rules })).lines.join()).not.toMatch(/s1|7/);
});

test('the secret of an update that was interrupted stays hidden when the manifest is reverted', async () => {
  const model = withCollections();
  const [old, edited] = [
    { A: 'a', B: secret('s1') },
    { A: secret('s2'), B: secret('s1') },
  ];
  await model.declare({ vm: { env: old } }).apply();
  await model.declare({ vm: { env: edited } }).crash(1, false);
  expect(await textOf(model.declare({ vm: { env: old } }))).toContain('env.A: (sensitive) → a');
});

test.each([
  ['is missing', (model) => delete model.files['/project/vmctl.yaml']],
  ['is empty', (model) => model.write('')],
  ['is cut off before its resources', (model) => model.write('locals: {a: 1}\n')],
])('nothing is deleted when the file with the resources %s', async (_, accident) => {
  const model = new Model().declare({ a: {} }).write({ variables: { v: { default: 1 } } }, 'vars.vmctl.yaml');
  await model.apply();
  accident(model);
  await expect(model.plan()).rejects.toThrow('has a "resources" key, so 1 object would be removed');
  expect(await model.actions({ destroy: true })).toEqual(['delete a']);
  expect(await model.declare({}).actions()).toEqual(['delete a']);
});

test('the same holds for a module, and one that never had resources needs none', async () => {
  const model = new Model()
    .write({ resources: { a: { kind: 'module', source: './a' }, b: { kind: 'module', source: './b' } } })
    .write({ resources: { vm: { kind: 'model.chosen', name: 'vm' } } }, 'a/vmctl.yaml')
    .write({ outputs: { x: 1 } }, 'b/vmctl.yaml');
  await model.apply();
  await expect(model.write({ outputs: { x: 1 } }, 'a/vmctl.yaml').plan()).rejects.toThrow('no manifest in /project/a');
});
