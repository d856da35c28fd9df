/** fixtures/interrupted/0.1.0 is what that release left when it got SIGKILL during "apply --state killed.db". */
import { chmodSync, cpSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { REPOSITORY } from '../../../fixtures/project.ts';
import { newProject } from '../../support/lab.ts';

function interrupted() {
  const project = newProject({ VMCTL_STATE: 'killed.db' }).write('', 'go');
  cpSync(join(REPOSITORY, 'fixtures', 'interrupted', '0.1.0'), project.directory, { recursive: true });
  // Git keeps no mode.
  chmodSync(project.path('note.txt'), 0o600);
  return project;
}

test('an apply finishes the work of a release that was killed, and keeps what it had made', async () => {
  const project = interrupted();
  const seed = readFileSync(project.path('note.txt'), 'utf8');
  expect(await project.statuses()).toEqual({ seed: 'ready', note: 'ready', step: 'pending' });
  expect(await project.actions()).toEqual(['create last', 'resume step']);
  await project.apply();
  expect(readFileSync(project.path('last.txt'), 'utf8')).toBe(`ran ${seed}`);
  expect(await project.actions()).toEqual([]);
});

test('a destroy undoes the step that it was killed in', async () => {
  const project = interrupted();
  await project.destroy();
  expect(['undone.txt', 'note.txt'].map((name) => existsSync(project.path(name)))).toEqual([true, false]);
  expect(await project.list()).toEqual([]);
});
