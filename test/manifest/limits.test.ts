import { truncateSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PAST_THE_LIMITS } from '../../fixtures/limits.ts';
import { validate } from '../../src/engine/plan/plan.ts';
import { DeclarationCounter } from '../../src/manifest/load/count-declarations.ts';
import { hasUnknown } from '../../src/model/value.ts';
import { newProject } from '../support/lab.ts';
import { Model, ref } from '../support/model.ts';
import { load, mistakes } from './support.ts';

test.each(PAST_THE_LIMITS)('$title is refused', async ({ files, message }) => {
  expect(await mistakes('', { files: files() })).toEqual([expect.stringMatching(message)]);
});

test('a huge file is refused unread', async () => {
  const project = newProject().write('resources: {}');
  truncateSync(project.path('vmctl.yaml'), 2 ** 31);
  expect((await project.run('validate')).stderr).toContain(
    'cannot read vmctl.yaml: it is larger than the limit of 16MiB',
  );
});

test('32 levels of modules pass a value down and up again', async () => {
  const level = (at: number) =>
    at < 32
      ? 'resources:\n  m: { kind: module, source: m, inputs: { v: "${{ vars.v }}" } }\noutputs: { o: "${{ m.o }}" }\n'
      : 'resources:\n  r: { kind: local.random, bytes: "${{ vars.v }}" }\noutputs: { o: "${{ r.hex + string(vars.v) }}" }\n';
  const files = Object.fromEntries(
    Array.from({ length: 33 }, (_, at) => [
      `${'m/'.repeat(at)}vmctl.yaml`,
      `variables: { v: { default: ${at + 3} } }\n${level(at)}`,
    ]),
  );
  files['a.vmctl.yaml'] = 'locals: { first: "${{ m.o }}" }';
  expect(validate(await load('', { files })).get(`${'m.'.repeat(32)}r`)?.desired.spec.bytes).toBe(3);
});

const chain = (length: number, link: (at: number) => string) => Array.from({ length }, (_, at) => link(at)).join('\n');
const random = (name: string, triggers: string) => `  ${name}: { kind: local.random, triggers: "${triggers}" }`;

test.each([
  ['in order', (lines: string[]) => lines],
  ['backwards', (lines: string[]) => lines.toReversed()],
])('a long chain of references may be declared %s', async (_, arrange) => {
  const links = chain(1000, (at) => random(`r${at + 1}`, ref(`r${at}.triggers`))).split('\n');
  const decisions = validate(await load(`resources:\n${arrange([random('r0', 'first'), ...links]).join('\n')}`));
  const { spec, dependencies } = decisions.get('r1000')?.desired ?? {};
  expect([spec?.triggers, [...(dependencies?.keys() ?? [])]]).toEqual(['first', ['r999']]);
});

test('a long chain of locals carries an unknown, its edge, and a mistake at its far end', async () => {
  const locals = chain(200, (at) => `  l${at}: ${ref(`locals.l${at + 1}`)}`);
  const manifest = (end: string) =>
    `locals:\n${locals}\n  l200: ${ref(end)}\nresources:\n${random('a', ref('try(locals.l0, 7)'))}\n${random('z', '')}`;
  const { spec, dependencies } = validate(await load(manifest('z.hex'))).get('a')?.desired ?? {};
  expect([hasUnknown(spec?.triggers), [...(dependencies?.keys() ?? [])]]).toEqual([true, ['z']]);
  expect(await mistakes(manifest('1 / 0'))).toEqual([expect.stringMatching(/^vmctl.yaml:202:\d+ division by zero/)]);
});

test('a long cycle is reported once, in short', async () => {
  const links = chain(1000, (at) => random(`r${at}`, ref(`r${(at + 1) % 1000}.hex`)));
  expect(await mistakes(`resources:\n${links}`)).toEqual([
    expect.stringContaining('dependency cycle: r0 → r1 → r2 → r3 → r4 → 991 more → r996 → r997 → r998 → r999 → r0 |'),
  ]);
});

test('a long chain that ends in a lookup is planned', async () => {
  const model = new Model();
  model.host.add({ id: 'theirs', kind: 'model.chosen', name: 'end', values: {}, holds: {}, whole: true }, true);
  const links = chain(1000, (at) => `  r${at}: { kind: model.chosen, name: n${at}, base: "${ref(`r${at + 1}`)}" }`);
  model.write(`resources:\n${links}\n  r1000: { kind: model.chosen, lookup: { name: end } }`);
  expect(await model.actions()).toHaveLength(1000);
});

test('only resources count towards their limit, not data that looks like them', () => {
  const lookalikes = chain(50_001, (at) => `    k${at}: {kind: x}`);
  const counter = new DeclarationCounter();
  const add = (text: string) => counter.add({ path: '', name: 'vmctl.yaml', text });
  add(
    `locals:\n  resources:\n${lookalikes}\nresources:\n  a:\n    content: |\n${lookalikes.replace(/^/gm, '  ')}\n  b: 1`,
  );
  add(`# two so far\n---\nresources:\n${chain(49_998, (at) => `  r${at}: *a`)}`);
  expect(() => add('resources: {last: *a}')).toThrow('at most 50,000 instances');
});

test('a value that many modules share counts once towards the total', async () => {
  const files = { 'm/vmctl.yaml': 'variables: { all: { type: list(number) } }\nlocals: { same: "${{ vars.all }}" }' };
  const call = `m: { kind: module, source: m, count: 500, inputs: { all: "${ref('locals.all')}" } }`;
  expect(await mistakes(`locals: { all: "${ref('range(100000)')}" }\nresources: { ${call} }`, { files })).toEqual([]);
});

test('a field counts once towards the total, though another resource reads it', async () => {
  const manifest = `resources:
  a: { kind: local.random, count: 20, triggers: '${ref('format("%9000000d", index)')}' }
  b: { kind: local.random, count: 20, triggers: '${ref('a[index].triggers != null')}' }`;
  expect(await mistakes(manifest)).toEqual([]);
});

test('checking stops after 200 errors', async () => {
  const found = await mistakes(`locals:\n${'  a: 1\n'.repeat(1000)}`);
  expect([found.length, found[0]]).toEqual([201, expect.stringContaining('checking stopped after 200 errors')]);
});
