/** Whole processes against peers that never answer. Each test sees the process exit, and the lock free. */
import { describe, expect, onTestFinished, test } from 'vitest';
import { LXD_6 } from '../../fixtures/labs/lxd/flavours.ts';
import { MockServer } from '../../fixtures/labs/lxd/mock.ts';
import type { Project } from '../../fixtures/project.ts';
import { survivesFrozenCreate } from '../support/frozen-host.ts';
import { newProject } from '../support/lab.ts';
import { certificates, freezer, listen, stalls } from '../support/peers.ts';

const silent = stalls()['stays silent'];
const profile = { kind: 'lxd.profile', name: 'small' };
const BEHIND_PROXY = 'https://127.0.0.1:1';

function withMock() {
  const server = new MockServer(LXD_6);
  onTestFinished(() => server.close());
  const project = newProject();
  project.env = { ...project.env, LXD_CONF: project.path('none'), LXD_SOCKET: server.socket };
  return { server, project };
}

async function interruptApply(project: Project, accepted: Promise<unknown>) {
  const { child, finished } = project.start('apply', '--auto-approve');
  await Promise.race([accepted, finished]);
  child.kill('SIGTERM');
  expect(await finished).toMatchObject({ status: 143, stderr: '\nInterrupted.\n' });
  await project.write({ resources: {} }).apply();
}

describe('a signal ends the wait for a silent', () => {
  const login = { url: BEHIND_PROXY, username: 'ann', password: 'not-a-password' };
  const { url: auth_url, ...user } = login;
  test.each([
    ['lxd', { url: BEHIND_PROXY, client_certificate: 'me.crt', server_fingerprint: 'ab'.repeat(32) }, profile],
    ['ovirt', login, { kind: 'ovirt.tag', name: 'a' }],
    ['openstack', { auth_url, ...user, project_id: 'p' }, { kind: 'openstack.network', name: 'a' }],
  ])('proxy in front of %s', async (driver, settings, it) => {
    const { origin, accepted } = await listen(silent);
    const project = newProject({ https_proxy: origin, no_proxy: '', NO_PROXY: '' });
    project.write(certificates().cert, 'me.crt').write(certificates().key, 'me.key');
    await interruptApply(project.write({ providers: { [driver]: settings }, resources: { it } }), accepted);
  });

  test('libvirt socket', async () => {
    const project = newProject();
    const { accepted } = await listen(silent, { path: project.path('s') });
    const providers = { libvirt: { uri: `qemu+unix:///system?socket=${project.path('s')}` } };
    await interruptApply(
      project.write({ providers, resources: { it: { kind: 'libvirt.pool', name: 'a', path: '/a' } } }),
      accepted,
    );
  });
});

test('a create that the host never answers ends at its deadline, and the next apply finds the object', async () => {
  const { server, project } = withMock();
  const relay = await freezer({ path: server.socket }, { path: project.path('s') });
  project.env = { ...project.env, LXD_SOCKET: project.path('s') };
  const count = async () => Number(server.objects.has('profiles/small'));
  const isCreate = (sent) => String(sent).startsWith('POST');
  await survivesFrozenCreate({ project, relay, resource: profile, isCreate, count }, 'its deadline');
});

test('a handle that is left over does not keep the program alive', async () => {
  const project = newProject().write({ resources: {} }).write('setInterval(() => {}, 1000);', 'leak.cjs');
  project.env = { ...project.env, NODE_OPTIONS: `--require ${project.path('leak.cjs')}` };
  expect(await project.ok('plan')).toContain('No changes');
  expect((await project.run('state', 'show', 'missing')).status).toBe(1);
});

test('output that its reader is slow to take is not cut off by the exit', async () => {
  const text = 'x'.repeat(900_000);
  const project = newProject().write({ resources: {}, outputs: { text } });
  await project.apply();
  project.command = ['sh', '-c', '"$@" | { head -c 1 >/dev/null; sleep 1; tail -c 9; }', 'sh', ...project.command];
  expect(await project.ok('output', '--json')).toMatch(/x"\s*}\s*$/);
});

test('with --json too, an apply whose host is unreachable stops after its plan, and writes nothing', async () => {
  const { server, project } = withMock();
  await project.write({ resources: { profile }, outputs: { note: 'old' } }).apply();
  server.close();
  project.write({ resources: { profile }, outputs: { note: 'new' } });
  for (const flags of [[], ['--json']]) {
    const { status, stdout, stderr } = await project.run('apply', '--auto-approve', ...flags);
    expect([status, await project.outputs()]).toEqual([1, { note: 'old' }]);
    expect(stderr).toContain('cannot connect to');
    if (flags.length > 0) expect(JSON.parse(stdout)).toMatchObject({ type: 'summary', result: 'failed', done: {} });
  }
});
