import { existsSync, mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { isRoot } from '../../fixtures/packages.ts';
import { run } from '../../fixtures/process.ts';
import { privateDirectoryIn } from '../../src/util/directories.ts';
import { spareFor, tryFileLock } from '../../src/util/file-lock.ts';
import { newProject } from '../support/lab.ts';

test('the spare file is deleted by the last holder to let go', () => {
  const path = newProject().path('lock');
  const holders = [tryFileLock(path, 'shared'), tryFileLock(path, 'shared')];
  const isLeft = holders.map((unlock) => {
    unlock?.();
    return existsSync(spareFor(path));
  });
  expect(isLeft).toEqual([true, false]);
});

test.runIf(isRoot)('a container with the same host name and /tmp can lock its own file at the same path', async () => {
  const project = newProject();
  const unlock = tryFileLock(project.path('lock'), 'exclusive');
  onTestFinished(() => unlock?.());
  const source = join(import.meta.dirname, '../../src/util/file-lock.ts');
  const script = `import('${source}').then((locks) => console.log(typeof locks.tryFileLock(process.argv[1], 'exclusive')))`;
  const node = [process.execPath, '--import', 'tsx', '--eval', script, project.path('lock')];
  const mounted = ['sh', '-c', 'mount -t tmpfs none "$0" && exec "$@"', project.directory];
  expect(await run('unshare', ['--map-root-user', '--mount', ...mounted, ...node])).toBe('function\n');
});

test("a user's folder is not made in a missing /tmp, or taken through a link", () => {
  const project = newProject();
  expect(() => privateDirectoryIn(project.path('tmp'))).toThrow('does not exist');
  mkdirSync(project.path('tmp'), { mode: 0o700 });
  symlinkSync('tmp', project.path(`vmctl-${process.geteuid?.()}`));
  expect(() => privateDirectoryIn(project.directory)).toThrow('is not private');
});
