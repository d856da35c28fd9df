import { existsSync, lchownSync, lstatSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { expect, test } from 'vitest';
import { isRoot } from '../../fixtures/packages.ts';
import { newProject } from '../support/lab.ts';

const file = (content: string) => ({ resources: { f: { kind: 'local.file', path: 'f', content } } });

function linked(...names: string[]) {
  const project = newProject().write(file('one'));
  mkdirSync(project.path('real'));
  for (const name of names) symlinkSync(`real/${name}`, project.path(name));
  const areLinks = () => names.every((name) => lstatSync(project.path(name)).isSymbolicLink());
  return { project, areLinks, read: (name: string) => readFileSync(project.path(name), 'utf8') };
}

test('dangling links to a state, a plan and a backup stay links', async () => {
  const { project, areLinks, read } = linked('s.db', 'p.plan', 'b.db');
  project.env = { ...project.env, VMCTL_STATE: 's.db' };
  for (const content of ['one', 'two']) {
    await project.write(file(content)).ok('plan', '--out', 'p.plan');
    await project.ok('apply', 'p.plan');
    expect(read('f')).toBe(content);
  }
  await project.ok('state', 'backup', 'b.db');
  await project.destroy();
  expect(areLinks()).toBe(true);
  expect(readdirSync(project.path('real'))).toEqual(['b.db', 'p.plan', 's.db', 's.db.backups', 's.db.lock']);
});

test('a link to the state folder is followed, and one into a missing folder or in a circle is refused', async () => {
  const { project, areLinks } = linked('.vmctl');
  await project.apply();
  expect([areLinks(), existsSync(project.path('real/.vmctl/default.db'))]).toEqual([true, true]);
  symlinkSync('unmounted/s.db', project.path('s.db'));
  symlinkSync('loop', project.path('loop'));
  expect((await project.run('plan', '--state', 's.db')).stderr).toMatch(/is a link into\s.*unmounted, which cannot/);
  expect((await project.run('plan', '--state', 'loop')).stderr).toContain('loop cannot be followed');
});

test('a link at the path of a local.file is replaced or deleted, and its target is left alone', async () => {
  const { project, read } = linked();
  const linkTo = (name: string) => {
    rmSync(project.path('f'));
    symlinkSync(name, project.path('f'));
  };
  await project.write('precious', 'real/other').write('one', 'real/same').apply();
  linkTo('real/other');
  await project.apply();
  expect(read('f')).toBe('one');
  linkTo('real/same');
  await project.destroy();
  expect([read('real/other'), read('real/same'), existsSync(project.path('f'))]).toEqual(['precious', 'one', false]);
});

test.runIf(isRoot)("another user's link is not written through", async () => {
  const { project } = linked('p.plan');
  lchownSync(project.path('p.plan'), 54321, 54321);
  await project.ok('plan', '--out', 'p.plan');
  expect(readdirSync(project.path('real'))).toEqual([]);
});
