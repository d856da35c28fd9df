import { existsSync, readdirSync, readFileSync, statSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import Database from 'better-sqlite3';
import { expect, test } from 'vitest';
import { openStore } from '../../src/state/open.ts';
import { newProject } from '../support/lab.ts';

async function applied(...values: number[]) {
  const project = newProject();
  for (const value of values) await project.write({ outputs: { value } }).apply();
  return { project, path: project.path('.vmctl', 'default.db') };
}

test('the state is one private file, in a folder that git ignores', async () => {
  const { project, path } = await applied(1);
  expect(statSync(path).mode & 0o777).toBe(0o600);
  expect(readFileSync(project.path('.vmctl', '.gitignore'), 'utf8')).toBe('*\n');
  await project.ok('plan');
  expect(readdirSync(project.path('.vmctl')).sort()).toEqual(['.gitignore', 'default.db', 'default.db.lock']);
});

test('stacks have separate states', async () => {
  const { project } = await applied(1);
  await project.write({ outputs: { value: '${{ stack.name }}' } }).apply('--stack', 'test');
  expect([await project.ok('output', 'value'), await project.ok('output', 'value', '--stack', 'test')]).toEqual([
    '1\n',
    'test\n',
  ]);
});

test.each([
  ['emptied', (path: string) => truncateSync(path, 0)],
  ['cut short', (path: string) => truncateSync(path, 5000)],
  ['overwritten', (path: string) => writeFileSync(path, 'not a database, but long enough to be read as one'.repeat(9))],
])('a state that was %s is refused, never taken for empty, and can be restored', async (_, damage) => {
  const { project, path } = await applied(1, 2);
  damage(path);
  const damaged = readFileSync(path);
  for (const command of [['plan'], ['apply', '--auto-approve'], ['state', 'list']]) {
    const { status, stderr } = await project.run(...command);
    expect(status).toBe(1);
    expect(stderr).toMatch(/is damaged[\s\S]*vmctl state restore/);
  }
  expect(readFileSync(path).equals(damaged)).toBe(true);
  await project.ok('state', 'restore');
  expect(await project.outputs()).toEqual({ value: 1 });
});

test('a state from a newer version is refused', async () => {
  const { project, path } = await applied(1);
  new Database(path).exec('PRAGMA user_version = 99').close();
  expect((await project.run('plan')).stderr).toMatch(/has format 99[\s\S]*Upgrade/);
});

test('state backup and restore go through a named file', async () => {
  const { project } = await applied(1);
  await project.ok('state', 'backup', 'saved.db');
  await project.write({ outputs: { value: 2 } }).apply();
  await project.ok('state', 'restore', 'saved.db');
  expect(await project.outputs()).toEqual({ value: 1 });
  expect((await project.run('state', 'restore', 'vmctl.yaml')).status).toBe(1);
  expect(await project.outputs()).toEqual({ value: 1 });
});

test('a second apply names the holder, and waits with --lock-timeout', async () => {
  const { project } = await applied(1);
  const store = await openStore({ directory: project.directory, stack: 'default' });
  const held = await store.lock({ command: 'destroy', timeoutMs: 0, signal: new AbortController().signal });
  const refused = await project.run('apply');
  expect(refused.status).toBe(1);
  expect(refused.stderr).toMatch(new RegExp(`in use by "vmctl destroy" .*pid ${process.pid}`));
  const waiting = project.start('apply', '--lock-timeout', '1m');
  await waiting.printed(/Waiting for the state/);
  await held.release();
  expect((await waiting.finished).status).toBe(0);
});

test('a folder with no manifest is an error, never a request to delete everything', async () => {
  const project = newProject();
  const { status, stderr } = await project.run('apply', '--auto-approve');
  expect([status, existsSync(project.path('.vmctl'))]).toEqual([1, false]);
  expect(stderr).toContain('there is no vmctl.yaml');
});

test('a mistyped folder or stack does not pass for an empty state', async () => {
  const { project } = await applied(1);
  expect(await project.run('state', 'list', '-C', 'nope')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('there is no folder nope'),
  });
  expect((await project.run('state', 'list', '--stack', 'tset')).stderr).toMatch(/tset\.db is empty/);
});

// Root can read any folder, so a symlink loop takes the place of another user's folder.
test('a state that is out of reach is refused, never taken for empty', async () => {
  const project = newProject().write({ resources: { a: { kind: 'local.random' } } });
  symlinkSync('.vmctl', project.path('.vmctl'));
  expect(await project.run('plan')).toMatchObject({
    status: 1,
    stdout: '',
    stderr: expect.stringContaining('cannot read the state'),
  });
});
