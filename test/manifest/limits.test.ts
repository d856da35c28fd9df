import { truncateSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PAST_THE_LIMITS } from '../../fixtures/limits.ts';
import { validate } from '../../src/engine/plan.ts';
import { newProject } from '../support/lab.ts';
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

test('a long chain of references that is declared in order is no problem', async () => {
  const link = (at: number) => `  r${at + 1}: { kind: local.random, triggers: "\${{ r${at}.triggers }}" }\n`;
  const manifest = `resources:\n  r0: { kind: local.random, triggers: first }\n${Array.from({ length: 1000 }, (_, at) => link(at)).join('')}`;
  expect(validate(await load(manifest)).get('r1000')?.desired.spec.triggers).toBe('first');
});
