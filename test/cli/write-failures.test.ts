import { existsSync } from 'node:fs';
import { expect, test } from 'vitest';
import { start } from '../../fixtures/process.ts';
import { newProject } from '../support/lab.ts';

const MANIFEST = {
  resources: {
    first: { kind: 'local.random' },
    last: { kind: 'local.file', path: 'last', content: '${{ first.hex }}' },
  },
  outputs: { long: '${{ format("%200000d", 1) }}' },
};

function inShell(project, script: string) {
  const prelude = 'set -o pipefail; program=("$@"); vmctl() { "${program[@]}" "$@"; };';
  return start('bash', ['-c', prelude + script, 'bash', ...project.command], project.env, project.directory).finished;
}

const onLinux = test.skipIf(!existsSync('/dev/full'));

onLinux.each(['--version', 'plan --json', 'plan --detailed-exitcode', 'inventory'])(
  '%s fails if its output cannot be written',
  async (command) => {
    const { status, stderr } = await inShell(newProject().write(MANIFEST), `vmctl ${command} > /dev/full`);
    expect([status, stderr]).toEqual([1, expect.stringMatching(/^error: standard output is incomplete: ENOSPC/)]);
  },
);

onLinux.each(['>', '2>'])('an apply with %s /dev/full finishes its work, and then fails', async (redirect) => {
  const project = newProject().write(MANIFEST);
  expect((await inShell(project, `vmctl apply --auto-approve ${redirect} /dev/full`)).status).toBe(1);
  expect(await project.statuses()).toEqual({ first: 'ready', last: 'ready' });
});

test('a file that takes only part of the output is a failure', async () => {
  const { status, stderr } = await inShell(newProject().write(MANIFEST), 'ulimit -f 100; vmctl plan --json > plan');
  expect([status, stderr]).toEqual([1, expect.stringContaining('standard output is incomplete: EFBIG')]);
});

test('a closed pipe is no failure', async () => {
  const finished = await inShell(newProject().write(MANIFEST), 'vmctl plan --json | head -1');
  expect(finished).toEqual({ status: 0, stdout: '{\n', stderr: '' });
});
