/** As in a CI container: a uid with no passwd entry. */

import { once } from 'node:events';
import { chmodSync, mkdirSync, readdirSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { newProject } from '../support/lab.ts';

/** A user namespace changes the uid that vmctl sees, and leaves it able to read the checkout. */
function homeless(HOME?: string) {
  const unset = { XDG_STATE_HOME: undefined, XDG_CACHE_HOME: undefined, VMCTL_CACHE_DIR: undefined, PGUSER: undefined };
  const project = newProject({ ...unset, HOME });
  mkdirSync(project.path('tmp'));
  project.env = { ...project.env, TMPDIR: project.path('tmp') };
  project.command = ['unshare', '--user', '--map-user=54321', '--map-group=54321', ...project.command];
  return project;
}

test.each([undefined, '', '/proc'])(
  'with HOME=%s, vmctl works and keeps its files in a private folder',
  async (home) => {
    const project = homeless(home).write({ resources: { r: { kind: 'local.random' } } });
    await project.apply();
    expect(JSON.parse(await project.ok('history', '--json'))[0].by).toMatch(/^uid 54321@/);
    expect((await project.run('cache', 'list')).stderr).toContain(project.path('tmp', 'vmctl-54321', '.cache'));
    expect(readdirSync(project.directory)).toEqual(['.vmctl', 'tmp', 'vmctl.yaml']);
  },
);

test.each([
  [{ kind: 'libvirt.pool', name: 'p' }, { LIBVIRT_DEFAULT_URI: 'qemu+unix:///system?socket=/nonexistent' }],
  [{ kind: 'lxd.profile', name: 'p' }, { LXD_SOCKET: '/nonexistent' }],
  [{ kind: 'openstack.network', name: 'n' }, { OS_CLOUD: 'nonexistent' }],
])('a driver looks for its settings without a home: %o', async (resource, env) => {
  const project = homeless().write({ resources: { resource } });
  project.env = { ...project.env, ...env };
  const { stderr } = await project.run('plan');
  expect(stderr).toContain('nonexistent');
  expect(stderr).not.toMatch(/homedir|unexpected/);
});

test('SSH gets as far as the server', async () => {
  let connections = 0;
  const server = createServer((socket) => {
    connections++;
    socket.destroy();
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const uri = `qemu+ssh://u@127.0.0.1:${(server.address() as AddressInfo).port}/system`;
  const resources = { p: { kind: 'libvirt.pool', name: 'p' } };
  const { stderr } = await homeless()
    .write({ providers: { libvirt: { uri } }, resources })
    .run('plan');
  expect(connections, stderr).toBeGreaterThan(0);
});

test('a temporary folder that others can write to is not used', async () => {
  const project = homeless();
  mkdirSync(project.path('tmp', 'vmctl-54321'));
  chmodSync(project.path('tmp', 'vmctl-54321'), 0o777);
  expect((await project.run('cache', 'list')).stderr).toMatch(/is not private[\s\S]*Set HOME or XDG_CACHE_HOME/);
});

test.each([
  ['a path', { resources: { f: { kind: 'local.file', path: '~/f', content: 'x' } } }, {}, /Set HOME/],
  ['file()', { outputs: { o: '${{ file("~/f") }}' } }, {}, /Set HOME/],
  ['PostgreSQL', {}, { VMCTL_STATE: 'postgres://127.0.0.1/d' }, /set PGUSER/],
])('%s that needs the home or the name says so', async (_, manifest, env, remedy) => {
  const project = homeless().write({ resources: { r: { kind: 'local.random' } }, ...manifest });
  project.env = { ...project.env, ...env };
  expect(await project.run('plan')).toMatchObject({ status: 1, stderr: expect.stringMatching(remedy) });
});
