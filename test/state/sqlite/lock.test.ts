import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { tryLockOneFile } from '../../../src/util/file-lock.ts';
import { newProject } from '../../support/lab.ts';
import { keysIn, locking, opened, record } from '../store-suite.ts';

const machine = vi.hoisted(() => ({ name: 'here' }));
vi.mock('node:os', async (original) => ({ ...(await original()), hostname: () => machine.name }));

async function running() {
  machine.name = 'here';
  const project = newProject();
  const open = () => opened({ directory: project.directory, stack: 'default' });
  const state = await (await open()).lock(locking());
  onTestFinished(state.release);
  await state.commit({ put: [record('a')] });
  return { open, state, folder: project.path('.vmctl'), lockFile: project.path('.vmctl', 'default.db.lock') };
}

function replace(path: string): void {
  writeFileSync(`${path}.new`, '');
  renameSync(`${path}.new`, path);
}

test.each([
  ['deleted', rmSync],
  ['replaced', replace],
])('a lock file that is %s admits no second run, and the first carries on', async (_, spoil) => {
  const { open, state, lockFile } = await running();
  spoil(lockFile);
  await expect((await open()).lock(locking())).rejects.toThrow('is in use by "vmctl apply"');
  await state.commit({ put: [record('b')] });
  expect([await keysIn(await open()), tryLockOneFile(lockFile, 'exclusive')]).toEqual([['a', 'b'], undefined]);
});

test('a deleted lock file admits no run from a container with its own /tmp', async () => {
  const { open, state, lockFile } = await running();
  rmSync(lockFile);
  machine.name = 'container';
  await expect((await open()).lock(locking())).rejects.toThrow('is in use');
  await state.commit({ put: [record('b')] });
});

test('a deleted state folder admits no second run until the first has stopped', async () => {
  const { open, state, folder } = await running();
  rmSync(folder, { recursive: true });
  await expect((await open()).lock(locking())).rejects.toThrow('is in use');
  await expect(state.commit({ put: [record('b')] })).rejects.toThrow('was deleted or replaced during the run');
  await state.release();
  await (await (await open()).lock(locking())).release();
});

test('a run whose lock another has got hold of writes no more, and leaves that holder named', async () => {
  const { open, state, lockFile, folder } = await running();
  replace(lockFile);
  machine.name = 'container';
  const holder = JSON.stringify({ command: 'destroy', by: 'x@container', pid: 1, since: 'now' });
  writeFileSync(`${folder}/default.db.holder`, holder);
  await expect(state.commit({ remove: ['a'] })).rejects.toThrow(/has lost its lock.*"vmctl destroy".* has taken it/);
  await state.release();
  expect([await keysIn(await open()), readFileSync(`${folder}/default.db.holder`, 'utf8')]).toEqual([['a'], holder]);
});
