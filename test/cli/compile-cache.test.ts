import { chmodSync, chownSync, existsSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { newProject } from '../support/lab.ts';

/** Node 20 has no compile cache. There, this mock writes one file into the folder that vmctl chooses. */
const MOCK = `require('node:module').enableCompileCache ??= (folder) => require('node:fs').writeFileSync(folder + '/mock', '');`;
const VALID = 'The manifests are valid.\n';

function setUp(env = {}) {
  const project = newProject().write({ resources: { id: { kind: 'local.random' } } });
  project.write(MOCK, 'mock.cjs');
  project.command = project.command.toSpliced(1, 0, '--require', project.path('mock.cjs'));
  project.env = {
    ...project.env,
    XDG_CACHE_HOME: project.path('.'),
    VMCTL_CACHE_DIR: project.path('shared'),
    TMPDIR: project.path('tmp'),
    NODE_COMPILE_CACHE: undefined,
    NODE_DISABLE_COMPILE_CACHE: undefined,
    ...env,
  };
  for (const folder of ['vmctl', 'shared', 'tmp']) mkdirSync(project.path(folder));
  const cache = project.path('vmctl', 'code');
  const files = () => readdirSync(cache, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return { project, cache, files };
}

test("compiled code is kept in the user's cache, and not in the temporary folder or a shared cache", async () => {
  const { project, files } = setUp();
  expect(await project.ok('validate')).toBe(VALID);
  expect(files()).not.toEqual([]);
  expect(readdirSync(project.path('tmp'))).toEqual([]);
  expect(readdirSync(project.path('shared'))).toEqual([]);
  project.env = { ...project.env, VMCTL_CACHE_DIR: undefined };
  expect(await project.ok('cache', 'list', '--json')).toBe('[]\n');
});

test('a damaged cache does no harm', async () => {
  const { project, files } = setUp();
  await project.ok('validate');
  for (const { parentPath, name } of files()) writeFileSync(join(parentPath, name), Buffer.alloc(256, 0xff));
  expect(await project.ok('validate')).toBe(VALID);
});

test('a folder that others can write, or a link, is not used', async () => {
  const open = setUp();
  mkdirSync(open.cache);
  chmodSync(open.cache, 0o777);
  await open.project.ok('validate');
  expect(open.files()).toEqual([]);

  const linked = setUp();
  mkdirSync(linked.project.path('elsewhere'), { mode: 0o700 });
  symlinkSync(linked.project.path('elsewhere'), linked.cache);
  await linked.project.ok('validate');
  expect(linked.files()).toEqual([]);
});

test.skipIf(process.getuid() !== 0)("root creates nothing in another user's home", async () => {
  const { project } = setUp({ XDG_CACHE_HOME: undefined });
  mkdirSync(project.path('home'));
  chownSync(project.path('home'), 65534, 65534);
  project.env = { ...project.env, HOME: project.path('home') };
  await project.ok('--version');
  expect(readdirSync(project.path('home'))).toEqual([]);
});

test('vmctl runs when the cache cannot be created', async () => {
  const { project } = setUp();
  project.env = { ...project.env, XDG_CACHE_HOME: project.path('vmctl.yaml', 'cache') };
  expect(await project.run('validate')).toMatchObject({ status: 0, stdout: VALID, stderr: '' });
  expect(readdirSync(project.path('tmp'))).toEqual([]);
});

test('NODE_DISABLE_COMPILE_CACHE turns it off', async () => {
  const { project, cache } = setUp({ NODE_DISABLE_COMPILE_CACHE: '1' });
  expect(await project.ok('validate')).toBe(VALID);
  expect(existsSync(cache)).toBe(false);
});
