import { expect, test } from 'vitest';
import { openStore } from '../../src/state/open.ts';
import { record, write } from '../state/store-suite.ts';
import { newProject } from '../support/lab.ts';

const connection = {
  provider: 'libvirt',
  driver: 'libvirt',
  endpoint: 'qemu:///system',
  settings: {},
  declared: false,
};

test('state show prints units and names, its JSON prints numbers, and neither prints a secret', async () => {
  const project = newProject();
  const spec = { name: 'hidden', size: 20 * 2 ** 30, pool: { $to: 'b8f0', name: 'fast', address: 'pool' } };
  const put = [record('data', { kind: 'libvirt.volume', connection, spec, sensitive: ['name'] })];
  await write(await openStore({ directory: project.directory, stack: 'default' }), { put });
  expect(await project.ok('state', 'show', 'data')).toContain(
    'applied:\n  name: (sensitive)\n  size: 20GiB\n  pool: fast\n',
  );
  expect(JSON.parse(await project.ok('state', 'show', 'data', '--json')).applied).toEqual({
    ...spec,
    name: '(sensitive)',
  });
});

test('a generated password survives state mv, rekey and migrate, and is masked in state show', async () => {
  const manifest = (key: string) => ({
    resources: { [key]: { kind: 'local.password' } },
    outputs: { password: `\${{ ${key}.value }}` },
  });
  const project = newProject().write(manifest('old'));
  await project.apply();
  const password = await project.ok('output', 'password');
  expect(await project.ok('state', 'show', 'old')).toContain('value: (sensitive)\n  hash: (sensitive)');
  expect(await project.ok('state', 'mv', 'old', 'fresh')).toBe('Moved old to fresh.\n');

  project.env = { ...project.env, VMCTL_NEW_PASSPHRASE: 'correct horse' };
  await project.ok('state', 'rekey');
  project.env = { ...project.env, VMCTL_PASSPHRASE: 'correct horse' };
  await project.ok('state', 'migrate', 'elsewhere.db');
  expect((await project.write(manifest('fresh')).run('plan')).stderr).toMatch(/has moved to .*elsewhere\.db/);
  project.env = { ...project.env, VMCTL_STATE: 'elsewhere.db' };
  expect([await project.actions(), await project.ok('output', 'password')]).toEqual([[], password]);
});
