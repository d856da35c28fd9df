import { readFileSync } from 'node:fs';
import Database from 'better-sqlite3';
import { expect, test } from 'vitest';
import { bytesUnder } from '../state/canary.ts';
import { newProject } from '../support/lab.ts';
import { ref } from '../support/model.ts';

const undo = { keep: '30d' };
const withPassword = (length: number) => ({
  undo,
  resources: {
    root: { kind: 'local.password', length },
    note: { kind: 'local.file', path: 'note.txt', content: ref('root.value') },
  },
});
const noteIn = (project) => readFileSync(project.path('note.txt'), 'utf8');

test('undo asks first, brings back what was replaced, and says that the manifest differs', async () => {
  const project = newProject().write(withPassword(10));
  await project.apply();
  const password = noteIn(project);
  project.write(withPassword(12));
  expect(await project.ok('plan')).toMatch(/replace root .*\[DATA LOSS, undoable\].*but it is kept in the trash/s);
  expect((await project.run('apply', '--auto-approve', '--deny', 'data-loss')).stderr).toContain('refuses this plan');
  await project.apply();

  const [{ kept_at, expires_at, ...kept }] = JSON.parse(await project.ok('trash', 'list', '--json'));
  expect(kept).toMatchObject({ address: 'root', kind: 'local.password', size: null });
  expect(Date.parse(expires_at) - Date.parse(kept_at)).toBe(30 * 86_400_000);
  expect((await project.list()).map(({ address }) => address)).toEqual(['note', 'root']);
  for (const command of [['undo'], ['trash', 'empty']])
    expect((await project.run(...command)).stderr).toContain('there is no terminal to ask for approval');

  const { status, stdout, stderr } = await project.run('undo', '--auto-approve');
  expect([status, noteIn(project)]).toEqual([0, password]);
  expect(stdout).toContain('^ restore root');
  expect(stderr).toMatch(/manifest on disk now differs from the hosts \(vmctl.yaml\)/);
  expect(stdout + stderr).not.toContain(password);
});

test('a saved plan keeps --restore, and its apply can be undone', async () => {
  const project = newProject({ VMCTL_PASSPHRASE: 'a long enough passphrase' }).write(withPassword(10));
  await project.apply();
  const first = noteIn(project);
  await project.write(withPassword(12)).apply();
  const second = noteIn(project);
  project.write(withPassword(10));
  expect(await project.plan()).toContainEqual(expect.objectContaining({ action: 'replace', restorable: true }));
  await project.ok('plan', '--restore', '--out', 'back.plan');
  await project.ok('apply', 'back.plan');
  expect(noteIn(project)).toBe(first);
  await project.ok('undo', '--auto-approve');
  expect(noteIn(project)).toBe(second);
});

test('expiry is said, and is no change for --detailed-exitcode or --deny', async () => {
  const project = newProject().write({ ...withPassword(10), undo: { keep: '0s' } });
  await project.apply();
  await project.apply('--replace', 'root');
  const plan = await project.run('plan', '--detailed-exitcode', '--deny', 'data-loss');
  expect([plan.status, plan.stderr]).toEqual([
    0,
    expect.stringContaining('deletes what has expired in the trash: root'),
  ]);
  expect((await project.run('apply', '--deny', 'data-loss')).stderr).toContain('root: deleted from the trash');
  expect(await project.ok('trash', 'list', '--json')).toMatch(/^\[\]/);
});

test('the stored inputs are sealed if they hold a secret, even one that no resource has', async () => {
  const manifest = (content: string) => ({
    ...{ undo, variables: { token: { sensitive: true } } },
    resources: { note: { kind: 'local.file', path: 'note.txt', content } },
  });
  const project = newProject().write(manifest('first'));
  await project.apply('--var', 'token=canary-in-a-flag');
  await project.write(manifest('second')).apply('--var', 'token=canary-in-a-flag');
  expect(bytesUnder(project.path('.vmctl'))).not.toContain('canary-in-a-flag');
  project.env = { ...project.env, VMCTL_NEW_PASSPHRASE: 'a long enough passphrase' };
  await project.ok('state', 'rekey');
  project.env = { ...project.env, VMCTL_PASSPHRASE: 'a long enough passphrase' };
  await project.ok('undo', '--auto-approve');
  expect(noteIn(project)).toBe('first');
});

test('a command that ran is listed as what cannot go back', async () => {
  const project = newProject().write({ undo, resources: {} });
  await project.apply();
  await project.write({ undo, resources: { hello: { kind: 'local.command', create: ['true'] } } }).apply();
  expect((await project.run('undo', '--auto-approve')).stderr).toContain(
    'cannot be taken back: what its command has done',
  );
});

test('only a state with undo has a format that older releases refuse', async () => {
  const project = newProject().write({ ...withPassword(10), undo: undefined });
  const format = () =>
    new Database(readFileSync(project.path('.vmctl/default.db')).fill(1, 18, 20)).pragma('user_version', {
      simple: true,
    });
  await project.apply();
  expect(format()).toBe(1);
  await project.write(withPassword(10)).apply();
  expect(format()).toBe(3);
});

test.each([
  ['undo: true', 'undo must say for how long to keep'],
  ['undo: { keep: 7 }', 'needs a unit'],
  ['undo: { kep: 7d }', 'Did you mean "keep"?'],
  ['undo: { keep: 7d }\n---\nundo: { keep: 1d }', 'undo is set twice'],
])('%j is refused with its place', async (text, message) => {
  const { status, stderr } = await newProject().write(`resources: {}\n${text}\n`).run('validate');
  expect([status, stderr]).toEqual([1, expect.stringContaining(message)]);
  expect(stderr).toMatch(/vmctl.yaml:\d+:\d+/);
});

test.each([
  ['a variable that is named like a credential', { variables: { db_password: {} } }, ['--var-file', 'vars.yaml']],
  [
    'sensitive() where nothing is made',
    { resources: { off: { kind: 'local.file', count: 0, path: 'a', content: ref('sensitive("hush")') } } },
    [],
  ],
])('%s seals the stored inputs', async (_, manifest, flags) => {
  const project = newProject()
    .write({ undo, resources: {}, ...manifest })
    .write({ db_password: 'hush' }, 'vars.yaml');
  await project.apply(...flags);
  expect(bytesUnder(project.path('.vmctl'))).not.toContain('"base64"');
});

test('state mv ends the runs that can be undone, since their manifests have the old address', async () => {
  const project = newProject().write(withPassword(10));
  await project.apply();
  expect((await project.run('state', 'mv', 'root', 'admin')).stderr).toContain('can no longer be undone');
  expect((await project.run('undo', '--auto-approve')).stderr).toContain('there is no run to undo');
});
