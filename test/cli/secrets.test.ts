import { existsSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { newProject } from '../support/lab.ts';
import { ref } from '../support/model.ts';

const name = 'openstack-lab-01.example.org';
const hosts = { resources: { hosts: { kind: 'local.file', path: 'hosts', content: name } }, outputs: { name } };

test('a credential that a name resembles changes no output, and seals no state', async () => {
  const project = newProject({ OS_PASSWORD: 'openstack-lab' }).write(hosts);
  expect(await project.apply('--json')).toContain(`"outputs":{"name":"${name}"}`);
  expect([await project.outputs(), await project.ok('output')]).toEqual([{ name }, `name: ${name}\n`]);
  expect(existsSync(project.path('.vmctl/default.db.key'))).toBe(false);
});

test('a credential that a manifest copies from the environment is withheld, and seals the state', async () => {
  const content = `password: ${ref('env("OS_PASSWORD")')}\n`;
  const project = newProject({ OS_PASSWORD: 'openstack-lab' });
  project.write({ resources: { clouds: { kind: 'local.file', path: 'clouds.yaml', content } } });
  expect((await project.ok('plan', '--json')) + (await project.apply())).not.toContain('openstack-lab');
  expect(readFileSync(project.path('clouds.yaml'), 'utf8')).toBe('password: openstack-lab\n');
  expect(readFileSync(project.path('.vmctl/default.db'), 'latin1')).not.toContain('openstack-lab');
});

test("an output that holds a secret by chance is exact when asked for, and withheld whole from an apply's log", async () => {
  const project = newProject({ VMCTL_VAR_word: 'openstack-lab' });
  project.write({ ...hosts, variables: { word: { sensitive: true } } });
  expect(await project.apply()).toContain('\nname: (sensitive)\n');
  expect(await project.outputs()).toEqual({ name });
});

test('values that are named like credentials, and private keys, are withheld with nothing declared', async () => {
  const key = '-----BEGIN OPENSSH PRIVATE KEY-----\nzq7zq7\n-----END OPENSSH PRIVATE KEY-----\n';
  const resources = (query) => ({
    run: {
      kind: 'local.command',
      create: ['true'],
      environment: { DB_PASS: 'zq7', MODE: 'fast' },
      stdin: `a\n${key}b`,
    },
    link: { kind: 'local.file', path: 'link', content: `https://example.org/?${query}` },
  });
  const project = newProject().write({ resources: resources('zq7') });
  const shown = [await project.ok('plan'), await project.ok('plan', '--json'), await project.apply()];
  for (const text of [...shown, await project.ok('state', 'show', 'run')]) {
    expect(text).toContain('fast');
    expect(text).not.toContain('zq7');
  }
  // A change within the masked part still shows as a change.
  const [change] = await project.write({ resources: resources('other') }).plan();
  expect(change.fields).toEqual([{ path: 'content', sensitive: true }]);
});

test('marking the output of a command later runs nothing again, and seals what it printed', async () => {
  const command = { kind: 'local.command', create: ['sh', '-c', 'echo ran >> log; echo zq7-$((40 + 2))-zq7'] };
  const project = newProject().write({ resources: { command }, outputs: { said: ref('command.stdout') } });
  await project.apply();
  project.write({ resources: { command: { ...command, sensitive: true } }, outputs: { said: ref('command.stdout') } });
  expect((await project.apply()) + (await project.ok('state', 'show', 'command'))).not.toContain('zq7-42');
  expect(readFileSync(project.path('.vmctl/default.db'), 'latin1')).not.toContain('zq7-42');
  expect([await project.outputs(), await project.ok('output', 'said')]).toEqual([
    { said: '(sensitive)' },
    'zq7-42-zq7\n',
  ]);
  expect(readFileSync(project.path('log'), 'utf8')).toBe('ran\n');
});

test.each([
  ['postgres://ci:p@ss@db/infra?sslmode=require', 'postgres://ci@db/infra?sslmode=require'],
  ['postgres://db/infra?password=pass&user=ci', 'postgres://db/infra?user=ci'],
])('a command does not inherit the password of %s', async (given, inherited) => {
  const command = { kind: 'local.command', create: ['sh', '-c', 'printf %s "$VMCTL_STATE" > seen'] };
  const project = newProject({ VMCTL_STATE: given }).write({ resources: { command } });
  await project.apply('--state', 'local.db');
  expect(readFileSync(project.path('seen'), 'utf8')).toBe(inherited);
});

test('a plan that is not encrypted gets a warning where a passphrase is set', async () => {
  const project = newProject().write(hosts);
  await project.ok('plan', '--out', 'open.plan');
  project.env = { ...project.env, VMCTL_PASSPHRASE: 'a long passphrase' };
  expect(await project.run('apply', 'open.plan')).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('warning: open.plan is not encrypted'),
  });
});

test('a password in a provider or a resource that is turned off is not saved in the clear', async () => {
  const off = { kind: 'libvirt.domain', name: 'vm', when: false, ssh: { password: 'zq7' } };
  for (const manifest of [{ resources: { off } }, { ...hosts, providers: { ovirt: { when: false, password: 'zq7' } } }])
    expect((await newProject().write(manifest).run('plan', '--out', 'x')).stderr).toContain('this plan holds a secret');
});

test('a line that changes only in its masked part is in the diff, beside other changes', async () => {
  const script = (word, version) => ({
    resources: {
      script: {
        kind: 'local.file',
        path: 'script',
        content: `echo ${word}\n${'true\n'.repeat(9)}get https://h/a?v=1\nget https://h/a?v=${version}\n`,
      },
    },
  });
  const project = newProject().write(script('one', 1));
  await project.apply();
  const plan = await project.write(script('two', 2)).ok('plan');
  expect(plan.match(/(?<=^ +)\+.*/gm)).toEqual([
    '+echo two',
    '+get https://h/a?(sensitive)  (the withheld part changes)',
  ]);
});

test('a list of outputs withholds one that holds the password of a URL', async () => {
  const outputs = { db: 'psql postgres://app:zq7@db/app', page: 'https://example.org/?page=2' };
  const project = newProject().write({ ...hosts, outputs });
  expect(await project.apply('--json')).not.toContain('zq7');
  for (const text of [await project.apply(), await project.ok('output')])
    expect(text).toContain('db: (sensitive)\npage: "https://example.org/?page=2"\n');
  expect([await project.outputs(), await project.ok('output', 'db')]).toEqual([outputs, `${outputs.db}\n`]);
});

test('a URL that only resembles one with a credential masks no name, and can be saved in a plan', async () => {
  const file = (path, content) => ({ kind: 'local.file', path, content });
  const resources = { a: file('os-12-cloud.img', 'https://h/?f=os-12-cloud.img'), b: file('b', 'https://git@h/x') };
  const project = newProject().write({ resources });
  expect(await project.ok('plan', '--out', 'open.plan')).toContain('path: os-12-cloud.img');
});

test('an error does not quote a URL whose password has a slash', async () => {
  const image = { kind: 'libvirt.volume', name: 'os', pool: 'default', source: 'http://bob:zq7/zq7@127.0.0.1/os' };
  const { stderr } = await newProject().write({ resources: { image } }).run('validate');
  expect(stderr).toContain('source is not a URL');
  expect(stderr).not.toContain('zq7');
});
