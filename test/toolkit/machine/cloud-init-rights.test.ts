/** The gate's own script in a real shell, with mocks of a cloud-init that only root can ask, and of sudo. */
import { chmodSync, existsSync } from 'node:fs';
import { expect, test } from 'vitest';
import { start } from '../../../fixtures/process.ts';
import { CannotProbe } from '../../../src/util/errors.ts';
import { newProject } from '../../support/lab.ts';
import { machine } from './scripted.ts';

const ROOT_ONLY = `[ "$IS_ROOT" ] || { echo "PermissionError: [Errno 13] Permission denied: '/run/cloud-init/cloud.cfg'" >&2; exit 1; }`;
const SUDO = '[ "$1" = -n ] && shift 2 && IS_ROOT=1 exec "$@"';

function gate(cloudInit: string, sudo: string) {
  const bin = newProject();
  const programs = { 'cloud-init': cloudInit, sudo: `: >${bin.path('sudo-ran')}; ${sudo}`, systemctl: 'echo running' };
  for (const [name, script] of Object.entries(programs))
    chmodSync(bin.write(`#!/bin/sh\n${script}\n`, name).path(name), 0o755);
  const exec = async ({ argv: [program, ...args], output }) => {
    const { status, stdout, stderr } = await start(program, args, { PATH: `${bin.directory}:${process.env.PATH}` })
      .finished;
    output(stderr, 'stderr');
    output(stdout, 'stdout');
    return status;
  };
  const { ready, timesOut } = machine();
  const result = ready({ wait_for: 'cloud_init' }, { shell: { exec }, ...timesOut });
  return { result, sudoRan: () => existsSync(bin.path('sudo-ran')) };
}

test('a status that only root may read is asked for through sudo', async () => {
  await expect(gate(`${ROOT_ONLY}; echo 'status: done'`, SUDO).result).resolves.toBeUndefined();
  await expect(gate(`${ROOT_ONLY}; echo 'status: error'; exit 1`, SUDO).result).rejects.toThrow('ended with an error');
});

test('without sudo the wait fails at once, and the machine is not blamed', async () => {
  const error = await gate(ROOT_ONLY, 'echo "sudo: a password is required" >&2; exit 1').result.catch((one) => one);
  expect(error).toBeInstanceOf(CannotProbe);
  expect(error.message).toMatch(/only to root.*a password is required/s);
});

test('sudo is left alone when there is a status, even one that quotes a PermissionError', async () => {
  const { result, sudoRan } = gate(`printf 'status: error\\ndetail: PermissionError\\n'; exit 1`, SUDO);
  await expect(result).rejects.toThrow(/ended with an error.*PermissionError/s);
  expect(sudoRan()).toBe(false);
});
