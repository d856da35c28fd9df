import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { newProject } from '../support/lab.ts';

function withOwnTemporaryFolder() {
  const project = newProject().write({ resources: { id: { kind: 'local.random' } } });
  project.env = { ...project.env, TMPDIR: project.path('tmp'), NODE_DISABLE_COMPILE_CACHE: undefined };
  mkdirSync(project.path('tmp'));
  const cache = project.path('tmp', `vmctl-code-${process.geteuid()}`);
  return { project, cache, files: () => readdirSync(cache).map((name) => join(cache, name)) };
}

test('compiled code is kept once, and replaced when it is damaged', async () => {
  const { project, files } = withOwnTemporaryFolder();
  const inodes = () => files().map((path) => statSync(path).ino);
  const plan = await project.ok('plan');
  const first = inodes();
  expect(first.length).toBeGreaterThan(1);
  expect(await project.ok('plan')).toBe(plan);
  expect(inodes()).toEqual(first);

  const damaged = files().map((path, at) => {
    const bytes = readFileSync(path);
    writeFileSync(path, at % 2 ? bytes.fill(0xff, 64) : bytes.subarray(0, at));
    return readFileSync(path, 'hex');
  });
  expect(await project.ok('plan')).toBe(plan);
  for (const path of files()) expect(damaged.includes(readFileSync(path, 'hex'))).toBe(false);
});

test('a folder that others can write, or a link, is not used', async () => {
  const open = withOwnTemporaryFolder();
  mkdirSync(open.cache);
  chmodSync(open.cache, 0o777);
  await open.project.ok('plan');
  expect(open.files()).toEqual([]);

  const linked = withOwnTemporaryFolder();
  mkdirSync(linked.project.path('elsewhere'), { mode: 0o700 });
  symlinkSync(linked.project.path('elsewhere'), linked.cache);
  await linked.project.ok('plan');
  expect(linked.files()).toEqual([]);
});

test('it runs with no temporary folder, and with the cache turned off', async () => {
  const { project, cache } = withOwnTemporaryFolder();
  const { env } = project;
  for (const change of [{ TMPDIR: project.path('absent') }, { NODE_DISABLE_COMPILE_CACHE: '1' }]) {
    project.env = { ...env, ...change };
    expect(await project.ok('plan')).toContain('1 to create');
  }
  expect(existsSync(cache)).toBe(false);
});
