import { join } from 'node:path';
import { expect, test } from 'vitest';
import { tinyGuest } from '../../fixtures/guests/tiny.ts';
import { inventory } from '../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../fixtures/process.ts';
import { REPOSITORY } from '../../fixtures/project.ts';
import { describeWithLab, newProject } from '../support/lab.ts';

async function tarball(into: string) {
  const lines = (await run('npm', ['pack', '--silent', '--pack-destination', into], {}, REPOSITORY)).trim().split('\n');
  return [join(into, lines.at(-1) ?? '')];
}

await describeWithLab('libvirt', 'the installed package', (lab) => {
  test.each([
    ['the npm pack tarball', tarball],
    ['a git URL', async () => ['--install-links', `git+file://${REPOSITORY}`]],
  ])('from %s, it applies two-networks', async (_, source) => {
    const prefix = newProject().directory;
    await run('npm', ['install', '-g', '--prefix', prefix, ...(await source(prefix))], {}, prefix);
    const project = newProject(lab.env).copyExample('two-networks');
    project.command = [join(prefix, 'bin', 'vmctl')];
    await project.apply('--var', `image=${await tinyGuest()}`);
    expect(await inventory(lab)).toEqual(expect.arrayContaining(['domain vm-0', 'domain vm-1']));
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });
});
