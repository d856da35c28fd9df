import { copyFileSync, cpSync, existsSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PLANS } from '../../fixtures/releases/plans.ts';
import { RELEASES } from '../../fixtures/releases/releases.ts';
import { newProject } from '../support/lab.ts';

const file = (path: string, content: string) => ({ kind: 'local.file', path, content });

test.each(RELEASES)('the plans that $name saved are applied by this build', async ({ folder }) => {
  for (const [name, { env, state }] of Object.entries(PLANS)) {
    const project = newProject({ ...env, VMCTL_STATE: 'state.db' });
    if (state) {
      copyFileSync(join(folder, state), project.path('state.db'));
      cpSync(join(folder, 'written'), project.path('written'), { recursive: true });
    }
    const done = state ? '3 deleted, 3 created' : '7 created';
    expect(await project.ok('apply', join(folder, name))).toContain(done);
    expect(await project.write(readFileSync(join(folder, 'vmctl.yaml'))).plan()).toEqual([]);
  }
});

test('a plan is applied on a checkout that has none of its modules, templates and variables', async () => {
  const variables = { a: {}, b: {}, c: {} };
  const inputs = { text: '${{ [vars.a, vars.b, vars.c, env("D")].join(" ") }}' };
  const first = newProject({ VMCTL_VAR_c: 'three', D: 'four' })
    .write({ variables, resources: { inner: { kind: 'module', source: '../shared', inputs } } })
    .write({ b: 'two' }, 'values.yaml')
    .write('${{ text }} ${{ late }}', '../shared/note.tpl')
    .write(
      {
        variables: { text: {} },
        resources: {
          late: { kind: 'local.random', min: 5, max: 5 },
          note: file('../project/note.txt', '${{ template("note.tpl", {"text": vars.text, "late": late.value}) }}'),
        },
      },
      '../shared/vmctl.yaml',
    );
  const saved = first.path('reviewed.plan');
  await first.ok('plan', '--var', 'a=one', '--var-file', 'values.yaml', '--stack', 'prod', '--out', saved);
  expect([statSync(saved).mode & 0o777, existsSync(first.path('.vmctl'))]).toEqual([0o600, false]);

  const second = newProject();
  const refusal = async (...args: string[]) => (await second.run('apply', ...args)).stderr;
  expect(await refusal(saved, '--var', 'a=other')).toContain('--var cannot change a saved plan');
  expect(await refusal(saved, '--stack', 'test')).toContain('was made for the stack prod');
  expect(await refusal('.')).toContain('it is a folder');
  await second.ok('apply', saved);
  expect(readFileSync(second.path('note.txt'), 'utf8')).toBe('one two three four 5');
  expect(existsSync(second.path('.vmctl', 'prod.db'))).toBe(true);
});

test('--out overwrites only a plan, and leaves no old plan behind a failure', async () => {
  const project = newProject().write({ resources: { note: file('note.txt', 'x') } });
  expect((await project.run('plan', '--out', 'vmctl.yaml')).stderr).toContain('exists, and is not a saved plan');
  await project.ok('plan', '--out', 'a.plan');
  expect((await project.write('resources: [').run('plan', '--out', 'a.plan')).status).toBe(1);
  expect(existsSync(project.path('a.plan'))).toBe(false);
});
