import { existsSync } from 'node:fs';
import { expect, test } from 'vitest';
import { newProject } from '../support/lab.ts';

test('all mistakes are reported at once, each with its place, source line and remedy', async () => {
  const project = newProject().write(`resources:
  vm:
    kind: libvirt.domain
    name: \${{ vars.nme }}
    memory: 8192
    vcpu: 2
  net:
    kind: libvirt.netwrok
variables:
  name: { default: x }
`);
  const { status, stdout, stderr } = await project.run('apply', '--auto-approve');
  expect([status, stdout, existsSync(project.path('.vmctl'))]).toEqual([1, '', false]);
  expect(stderr).toBe(`error: vars has no "nme"
   --> vmctl.yaml:4:15
  4 |     name: \${{ vars.nme }}
    |               ^^^^^^^^
  Did you mean "name"?

error: vm: memory needs a unit
   --> vmctl.yaml:5:13
  5 |     memory: 8192
    |             ^^^^
  Did you mean 8192MiB?

error: vm: libvirt.domain has no field "vcpu"
   --> vmctl.yaml:6:5
  6 |     vcpu: 2
    |     ^^^^
  Did you mean "vcpus"?

error: there is no kind "libvirt.netwrok"
   --> vmctl.yaml:8:11
  8 |     kind: libvirt.netwrok
    |           ^^^^^^^^^^^^^^^
  Did you mean "libvirt.network"?
`);
});

test('a cycle prints its path, once', async () => {
  const project = newProject().write({
    resources: {
      a: { kind: 'libvirt.pool', name: '${{ b.id }}' },
      b: { kind: 'libvirt.pool', name: 'b', depends_on: ['c'] },
      c: { kind: 'libvirt.pool', name: '${{ a.id }}' },
    },
  });
  const { diagnostics } = JSON.parse((await project.run('validate', '--json')).stdout);
  expect(diagnostics).toMatchObject([
    { message: 'dependency cycle: a → b → c → a', file: 'vmctl.yaml', line: 2, column: 3 },
  ]);
});

test('a missing socket gives a clear message, exit 1, no stack trace and no state', async () => {
  const project = newProject().write({ resources: { a: { kind: 'libvirt.pool', name: 'a' } } });
  project.env = { ...project.env, LIBVIRT_DEFAULT_URI: `qemu+unix:///system?socket=${project.path('none')}` };
  for (const command of [['plan'], ['apply', '--auto-approve']]) {
    const { status, stdout, stderr } = await project.run(...command);
    expect([status, stdout]).toEqual([1, '']);
    expect(stderr).toMatch(
      /^error: a: cannot connect to libvirt at .*none: there is no such socket\n {2}Start the daemon/,
    );
    expect(stderr).not.toMatch(/\n\s+at /);
  }
  expect(existsSync(project.path('.vmctl', 'default.db'))).toBe(false);
});

test('validate needs no host and no values, but plan asks for the value', async () => {
  const project = newProject().copyExample('two-networks');
  project.env = { ...project.env, LIBVIRT_DEFAULT_URI: `qemu+unix:///system?socket=${project.path('none')}` };
  expect(await project.ok('validate')).toContain('valid');
  expect((await project.run('plan')).stderr).toMatch(/variable "image" has no value[\s\S]*--var image=VALUE/);
});

test('a plan that leaves out a host which is down says so at its end', async () => {
  const project = newProject().write({
    resources: { a: { kind: 'libvirt.pool', name: 'a' }, b: { kind: 'local.random' } },
  });
  project.env = { ...project.env, LIBVIRT_DEFAULT_URI: `qemu+unix:///system?socket=${project.path('none')}` };
  expect(await project.run('plan')).toMatchObject({
    status: 1,
    stdout: expect.stringContaining('Plan: 1 to create.'),
    stderr: expect.stringMatching(/This is incomplete.*\n$/),
  });
});
