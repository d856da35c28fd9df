import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { INCUS, LXD_6 } from '../../../fixtures/labs/lxd/flavours.ts';
import { setUp, vm } from './mock-support.ts';

describe.each([
  { name: 'LXD 6', flavour: LXD_6, images: 'https://images.lxd.canonical.com' },
  { name: 'Incus', flavour: INCUS, images: 'https://images.linuxcontainers.org' },
])('a mock for $name', ({ flavour, images }) => {
  test('writes are seen to their end, whether answered at once or by an operation', async () => {
    const { server, project, declare } = setUp(flavour);
    const before = [...server.objects.keys()];
    const resources = (description) => ({
      team: { kind: 'lxd.project', name: 'team', description },
      pool: { kind: 'lxd.pool', name: 'pool', description },
      data: { kind: 'lxd.volume', name: 'data', pool: 'pool', description },
      acl: { kind: 'lxd.network_acl', name: 'acl', description },
      net: { kind: 'lxd.network', name: 'net', description },
      door: { kind: 'lxd.network_forward', network: 'net', listen_address: '192.0.2.1', description },
      small: { kind: 'lxd.profile', name: 'small', description },
      vm: { ...vm, description },
    });
    // Each operation outlasts several waits.
    Object.assign(server, { operationMs: 50, waitSecondMs: 1 });
    for (const description of ['first', 'second']) {
      await declare(resources(description)).apply();
      const made = [...server.objects].filter(([path]) => !before.includes(path));
      expect(made.map(([, object]) => object.description)).toEqual(Array(8).fill(description));
    }
    expect(await project.actions()).toEqual([]);
    await project.destroy();
    expect([...server.objects.keys()]).toEqual(before);
  });

  test('what the server shows for a VM without an agent counts only once the VM has sent a packet', async () => {
    const { server, project, declare } = setUp(flavour);
    Object.assign(server, { agentMs: Number.POSITIVE_INFINITY, packetsSent: 0 });
    declare({ vm: { ...vm, wait_for: 'ip', timeouts: { ready: '1s' } } });
    expect((await project.run('apply', '--auto-approve')).stderr).toMatch(/10\.0\.0\.5 .*has sent no packet/);
    server.packetsSent = 3;
    expect(await project.run('apply', '--auto-approve')).toMatchObject({
      status: 0,
      stderr: expect.stringContaining('so does firmware'),
    });
  });

  test('a kept VM holds on to the TPM and the firmware setting of its profile, and gives them back', async () => {
    const { server, project } = setUp(flavour);
    const profile = server.objects.get('profiles/default');
    Object.assign(profile, {
      config: { 'security.secureboot': 'false' },
      devices: { ...profile.devices, tpm: { type: 'tpm' } },
    });
    await project
      .write({ undo: { keep: '7d' }, resources: { vm, data: { kind: 'lxd.volume', name: 'data' } } })
      .apply();
    const { config, devices, profiles } = structuredClone(server.objects.get('instances/vm'));

    await project.destroy();
    const kept = [...server.objects.values()].filter(({ name }) => name?.startsWith('vmctl-trash-'));
    expect(kept).toHaveLength(2);
    expect(kept.find(({ status }) => status === 'Stopped')).toMatchObject({
      profiles: [],
      config: { 'security.secureboot': 'false' },
      devices: { root: { path: '/' }, tpm: { type: 'tpm' } },
    });

    await project.ok('undo', '--auto-approve');
    const back = server.objects.get('instances/vm');
    expect([back.status, back.config, back.devices, back.profiles]).toEqual(['Running', config, devices, profiles]);
    expect(await project.actions()).toEqual([]);
  });

  test('a file reaches a new VM once, when its agent answers', async () => {
    const { server, project, declare } = setUp(flavour);
    server.agentMs = 1500;
    const files = [{ path: '/etc/a b?.conf', content: 'x', mode: '600' }];
    await declare({ vm: { ...vm, files, wait_for: ['agent', 'ip'] } }, { ip: '${{ vm.ip }}' }).apply();
    expect(server.files).toEqual([{ path: '/etc/a b?.conf', content: 'x', mode: '0600' }]);
    expect(await project.outputs()).toEqual({ ip: '10.0.0.5' });
    expect(server.objects.get('instances/vm')).toMatchObject({
      type: 'virtual-machine',
      config: { 'limits.memory': '1GiB', 'limits.cpu': '2', 'user.vmctl': expect.stringMatching(/^vmctl:1:.*:vm$/) },
      source: { mode: 'pull', server: images, protocol: 'simplestreams', alias: 'debian/12' },
    });
  });

  test('a create whose reply is lost is waited out, though the instance is not listed yet', async () => {
    const { server, project, declare } = setUp(flavour);
    Object.assign(server, { losesNextCreate: true, operationMs: 2500 });
    expect((await declare({ vm }).run('apply', '--auto-approve')).status).toBe(1);
    server.operationMs = 5;
    expect(await project.actions()).toEqual(['resume vm']);
    await project.apply();
    expect(server.writes).toEqual(['POST instances/vm', 'PUT instances/vm start']);
  });

  test('an operation that fails with "not found" is a refusal, not a forgotten operation', async () => {
    const { project, declare } = setUp(flavour);
    const { stderr } = await declare({ vm: { ...vm, image: 'images:missing' } }).run('apply', '--auto-approve');
    expect(stderr).toContain("image couldn't be found");
    expect(await project.statuses()).toEqual({});
  });

  test('an update waits for a busy VM, and delete protection can be set on one that runs', async () => {
    const { server, declare } = setUp(flavour);
    await declare({ vm }).apply();
    server.busyOnce = true;
    const config = { 'security.protection.delete': 'true' };
    await declare({ vm: { ...vm, config } }).apply();
    expect([server.busyOnce, server.objects.get('instances/vm')]).toMatchObject([false, { status: 'Running', config }]);
  });

  test("a VM that fails to start is tainted, and the error gives the cause without QEMU's command line", async () => {
    const { server, project, declare } = setUp(flavour);
    server.bootError = 'qemu: cannot set up guest memory';
    const { stderr } = await declare({ vm }).run('apply', '--auto-approve');
    expect(stderr).toContain('it failed to start: qemu: cannot set up guest memory: exit status 1');
    expect(stderr).not.toMatch(/forklimits|Its log says/);
    expect(await project.statuses()).toEqual({ vm: 'tainted' });
  });
});

test('a VM is stopped for a change that it cannot take live, even an ephemeral one, and only then', async () => {
  const { server, project, declare } = setUp(LXD_6);
  const change = async (fields) => {
    const [{ impact }] = await declare({ vm: { ...vm, ephemeral: true, ...fields } }).plan();
    server.writes.length = 0;
    await project.run('apply', '--auto-approve');
    return [impact, ...server.writes.map((write) => write.replace(' instances/vm', ''))];
  };
  await change({});
  expect(await change({ config: { 'user.role': 'db' } })).toEqual(['live', 'PUT']);
  expect(await change({ memory: '2G' })).toEqual(['restart', 'PUT', 'PUT stop', 'PUT', 'PUT start']);
  expect(server.objects.get('instances/vm')).toMatchObject({ ephemeral: true, config: { 'limits.memory': '2GiB' } });
  // A change that is refused does not leave it off.
  await change({ config: { 'made.up': 'x' } });
  expect(server.objects.get('instances/vm')).toMatchObject({ status: 'Running' });
  expect(await project.statuses()).not.toEqual({ vm: 'tainted' });
});

test('a forward whose reply is lost is waited out, though its operation names only the network', async () => {
  const { server, project, declare } = setUp(LXD_6);
  Object.assign(server, { losesNextCreate: true, operationMs: 2500 });
  const door = { kind: 'lxd.network_forward', network: 'lxdbr0', listen_address: '192.0.2.1' };
  expect((await declare({ door }).run('apply', '--auto-approve')).status).toBe(1);
  expect(await project.actions()).toEqual(['resume door']);
});

test('a new disk leaves the address known, so what was built from it stays', async () => {
  const { server, declare } = setUp(LXD_6);
  server.objects.set('networks/other', { name: 'other' });
  const client = { ...vm, name: 'client', cloud_init: { user_data: { server: '${{ vm.ip }}' } } };
  const withDevice = (extra) => declare({ vm: { ...vm, wait_for: 'ip', devices: { extra } }, client });
  await withDevice(null).apply();
  expect(await withDevice({ type: 'disk', path: '/mnt', source: '/srv' }).actions()).toEqual(['update vm']);
  expect(await withDevice({ type: 'nic', network: 'other' }).actions()).toContain('replace client');
});

test('secrets reach the server, stay out of the state, and go when they are dropped', async () => {
  const { server, project } = setUp(LXD_6);
  const secret = '${{ vars.secret }}';
  const variables = { secret: { type: 'string', sensitive: true, default: 'canary-6d1f' } };
  const fields = { ...vm, cloud_init: { user_data: { password: secret } }, files: [{ path: '/key', content: secret }] };
  const declare = (config) => project.write({ variables, resources: { vm: { ...fields, config } } });
  await declare({ 'user.key': secret, 'user.other': secret }).apply();
  expect(await project.actions()).toEqual([]);
  await declare({ 'user.other': secret }).apply();
  const { config } = server.objects.get('instances/vm');
  expect(config).toMatchObject({
    'user.other': 'canary-6d1f',
    'cloud-init.user-data': expect.stringContaining('canary'),
  });
  expect(config).not.toHaveProperty(['user.key']);
  expect(server.files).toMatchObject([{ content: 'canary-6d1f' }]);
  for (const entry of readdirSync(project.path('.vmctl'), { recursive: true, withFileTypes: true }))
    if (entry.isFile())
      expect(readFileSync(join(entry.parentPath, entry.name), 'latin1').includes('canary')).toBe(false);
  await project.destroy();
  expect(server.objects.has('instances/vm')).toBe(false);
});

test('a "not found" about a project that went meanwhile neither loses an object nor fails its delete', async () => {
  const { server, project, declare } = setUp(LXD_6);
  await declare({ acl: { kind: 'lxd.network_acl', name: 'acl' } }).apply();
  for (const call of ['GET network-acls', 'GET network-acls/acl', 'DELETE network-acls/acl'])
    server.notFoundOnce.set(call, 'Failed getting ACL usage: Failed to load project "team": Project not found');
  await project.destroy();
  expect([server.notFoundOnce.size, server.objects.has('network-acls/acl')]).toEqual([0, false]);
});

test('a VM with files can be stopped, but must run while they change', async () => {
  const { server, project, declare } = setUp(INCUS);
  const withFile = (content, running) => declare({ vm: { ...vm, files: [{ path: '/a', content }], running } });
  expect((await withFile('x', false).run('plan')).stderr).toMatch(/through its agent[\s\S]*vmctl\.yaml:\d+/);
  await withFile('x', true).apply();
  await withFile('x', false).apply();
  expect([server.objects.get('instances/vm').status, await project.actions()]).toEqual(['Stopped', []]);
  expect(await withFile('y', false).run('plan')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('through its agent'),
  });
  expect((await declare({ vm: { ...vm, running: false } }).run('plan')).stderr).toMatch(/warning: .*files stay/);
  await withFile('y', true).apply();
  expect(server.files.map(({ content }) => content)).toEqual(['x', 'y']);
});

test('a guest that has signalled that it is ready counts as running', async () => {
  const { server, project, declare } = setUp(INCUS);
  await declare({ vm }).apply();
  server.objects.get('instances/vm').status = 'Ready';
  expect(await project.actions()).toEqual([]);
  await declare({ vm: { ...vm, running: false } }).apply();
  expect(server.writes.at(-1)).toBe('PUT instances/vm stop');
});

test('a VM with more CPUs than the host is refused at plan', async () => {
  const { declare } = setUp(LXD_6);
  const { status, stderr } = await declare({ vm: { ...vm, vcpus: 512 } }).run('plan');
  expect(status).toBe(1);
  expect(stderr).toMatch(/cannot have 512 CPUs on a host with 4[\s\S]*vmctl\.yaml:\d+/);
});

test("a pool's source that the server rewrites, and keys that it adds, are no change", async () => {
  const { server, project, declare } = setUp(INCUS);
  const pool = { kind: 'lxd.pool', name: 'fast', driver: 'lvm', source: '/dev/sdb' };
  await declare({ pool }).apply();
  expect(await project.actions()).toEqual([]);
  await declare({ pool: { ...pool, description: 'SSD' } }).apply();
  expect(server.objects.get('storage-pools/fast')).toMatchObject({
    description: 'SSD',
    config: { source: 'fast', 'volatile.initial_source': '/dev/sdb' },
  });
});

test("a profile's device that a VM takes only at a start restarts it, and one that is hot-plugged does not", async () => {
  const { server, project, declare } = setUp(LXD_6);
  const withDevices = (devices) =>
    declare({ small: { kind: 'lxd.profile', name: 'small', devices }, vm: { ...vm, profiles: ['default', 'small'] } });
  await withDevices({}).apply();
  expect(await withDevices({ share: { type: 'disk', path: '/mnt', source: '/srv' } }).actions()).toEqual([
    'update small',
  ]);

  server.writes.length = 0;
  await withDevices({ gpu: { type: 'gpu' } }).apply();
  expect(server.objects.get('profiles/small')?.devices).toEqual({ gpu: { type: 'gpu' } });
  expect(server.writes.filter((call) => /st(op|art)$/.test(call))).toEqual([
    'PUT instances/vm stop',
    'PUT instances/vm start',
  ]);
  expect(await project.actions()).toEqual([]);
});

test('a delete that is still running on the server is not called off', async () => {
  const { server, declare } = setUp(LXD_6);
  const resources = { data: { kind: 'lxd.volume', name: 'data' }, vm: { ...vm, running: false } };
  await declare(resources).apply();
  server.operationMs = 2500;
  const deleting = declare({}).start('apply', '--auto-approve');
  await expect.poll(() => server.running().length, { timeout: 60_000 }).toBe(2);
  deleting.child.kill('SIGKILL');
  await deleting.finished;
  expect(await declare(resources).actions()).toEqual(['create data', 'create vm']);
});

test('a plan waits for a start that a killed run left under way, and so sees the restart that a revert needs', async () => {
  const { server, declare } = setUp(LXD_6);
  const withCpus = (cpus) =>
    declare({
      small: { kind: 'lxd.profile', name: 'small', config: { 'limits.cpu': cpus } },
      vm: { ...vm, vcpus: undefined, profiles: ['default', 'small'] },
    });
  await withCpus(1).apply();
  const killed = withCpus(2).start('apply', '--auto-approve');
  server.startMs = 2500;
  await expect
    .poll(() => server.running().some(({ description }) => /^Starting/.test(description)), { timeout: 60_000 })
    .toBe(true);
  killed.child.kill('SIGKILL');
  await killed.finished;
  expect(await withCpus(1).plan()).toMatchObject([{ address: 'small' }, { address: 'vm', impact: 'restart' }]);
});

test('a saved VM gets its memory back before it is changed, and a plan names the firmware state that it would lose', async () => {
  const { server, project, declare } = setUp(LXD_6);
  const devices = { vtpm: { type: 'tpm' } };
  await declare({ vm: { ...vm, devices } }).apply();
  Object.assign(server.objects.get('instances/vm'), { status: 'Stopped', stateful: true });
  server.writes.length = 0;
  expect(await declare({ vm: { ...vm, devices, memory: '2G' } }).plan()).toMatchObject([{ impact: 'restart' }]);
  expect(await project.plan('--replace', 'vm')).toMatchObject([
    { extras: ['saved memory', 'its UEFI variables (NVRAM)', 'the state of TPM "vtpm"'] },
  ]);
  await declare({ vm: { ...vm, devices, description: 'edited' } }).apply('--deny', 'restart');
  expect(server.writes).toEqual(['PUT instances/vm start stateful', 'PUT instances/vm']);
  for (const fields of [{}, { devices, config: { 'security.secureboot': false } }])
    expect(await declare({ vm: { ...vm, ...fields } }).plan()).toMatchObject([{ impact: 'data-loss' }]);
});

test('where the server dates its volumes, a copy that has taken the name of ours is not deleted', async () => {
  const { server, project, declare } = setUp(LXD_6);
  const path = 'storage-pools/default/volumes/custom/data';
  await declare({ data: { kind: 'lxd.volume', name: 'data' } }).apply();
  server.objects.get(path).created_at = '2026-01-01T00:00:00Z';
  await project.apply();
  server.objects.get(path).created_at = '2026-02-01T00:00:00Z';
  await project.destroy();
  expect([server.objects.has(path), await project.list()]).toEqual([true, []]);
});
