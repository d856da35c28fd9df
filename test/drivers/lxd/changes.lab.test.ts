import { readFileSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { all, inside, inventory, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab } from '../../support/lab.ts';
import { box, labProject, pidOf, tappedProject } from './support.ts';

await describeWithLab('lxd', 'changes on real LXD', (lab) => {
  test("a live update keeps others' keys and devices, drops its own, and does not restart", async () => {
    const project = labProject(lab).write('one', 'motd');
    const declare = (fields) => project.write({ resources: { box: { ...box, description: 'ours', ...fields } } });
    const files = [{ path: '/etc/motd', source: 'motd' }];
    await declare({
      config: { 'user.a': 1, 'user.b': 2 },
      devices: { extra: { type: 'nic', nictype: 'p2p' } },
      files: [...files, { path: '/old', content: '' }],
    }).apply();
    await lxc(lab, 'config', 'set', 'box', 'user.theirs', 'x');
    await lxc(lab, 'config', 'device', 'add', 'box', 'theirs', 'none');
    await inside(lab, 'box', 'chmod 750 /etc');
    const pid = await pidOf(lab);

    project.write('two', 'motd');
    expect(
      await declare({ config: { 'user.a': 3 }, memory: '48M', profiles: ['default'], files }).plan(),
    ).toMatchObject([{ impact: 'live' }]);
    await project.apply();
    const { config, devices, description } = await query(lab, 'instances/box');
    expect(config).toMatchObject({ 'user.a': '3', 'user.theirs': 'x', 'limits.memory': '48MiB' });
    expect([config['user.b'], devices, description]).toEqual([undefined, { theirs: { type: 'none' } }, 'ours']);
    expect(await inside(lab, 'box', 'stat -c %a /etc; cat /etc/motd; test ! -e /old')).toBe('750\ntwo');
    expect(await pidOf(lab)).toBe(pid);
    expect(readFileSync(project.path('.vmctl', 'default.db'), 'latin1')).not.toContain(project.directory);
  });

  test('a change to the list of profiles restarts the instance only if what they hold needs it', async () => {
    const project = labProject(lab);
    const declare = (profiles) =>
      project.write({
        resources: {
          small: { kind: 'lxd.profile', name: 'small', config: { 'limits.kernel.nofile': 777 } },
          plain: { kind: 'lxd.profile', name: 'plain', config: { 'limits.processes': 99 } },
          box: { ...box, profiles },
        },
      });
    await declare(['default', 'small']).apply();
    const pid = await pidOf(lab);
    await declare(['default', 'small', 'plain']).apply();
    expect(await pidOf(lab)).toBe(pid);

    await declare(['default']).apply('--replace', 'small');
    expect(await inside(lab, 'box', 'cat /proc/1/limits')).not.toMatch(/open files +777/);
  });

  test('replacing a network, ACL, profile or volume under an instance reconnects it', async () => {
    const config = { 'ipv4.address': 'auto', 'ipv6.address': 'none', 'security.acls': 'open' };
    const resources = {
      net: { kind: 'lxd.network', name: 'net', config },
      open: { kind: 'lxd.network_acl', name: 'open', ingress: [{ action: 'allow' }], egress: [{ action: 'allow' }] },
      disk: { kind: 'lxd.profile', name: 'disk', devices: { root: { type: 'disk', path: '/', pool: 'default' } } },
      data: { kind: 'lxd.volume', name: 'data' },
      box: {
        ...box,
        profiles: ['disk'],
        devices: { eth0: { type: 'nic', network: 'net' }, data: { type: 'disk', path: '/mnt', source: '${{ data }}' } },
      },
    };
    const project = labProject(lab).write({ resources });
    await project.apply();
    await inside(lab, 'box', 'echo kept >/marker');
    const subnet = await lxc(lab, 'network', 'get', 'net', 'ipv4.address');
    resources.net.config = { ...config, 'dns.domain': 'test' };
    await project.write({ resources }).apply('--replace', 'open');
    expect((await query(lab, 'networks/net')).config).toMatchObject({
      'ipv4.address': subnet,
      'security.acls': 'open',
    });

    expect(await project.plan('--replace', 'net')).toContainEqual(
      expect.objectContaining({ address: 'box', impact: 'restart' }),
    );
    await project.apply('--replace', 'net');
    await expect.poll(() => inside(lab, 'box', 'ip -4 address show eth0'), { timeout: 60_000 }).toContain('inet ');

    await project.apply('--replace', 'net', '--replace', 'disk', '--replace', 'data');
    expect(await inside(lab, 'box', 'cat /marker; ls /sys/class/net; grep -c " /mnt " /proc/mounts')).toBe(
      'kept\neth0\nlo\n1',
    );
    const { profiles, devices } = await query(lab, 'instances/box');
    expect([profiles, Object.keys(devices)]).toEqual([['disk'], ['data', 'eth0']]);
    expect(await project.actions()).toEqual([]);
  });

  test('a new volume is hot-plugged once the other container that shares it has started', async () => {
    const data = { kind: 'lxd.volume', name: 'data' };
    const devices = { data: { type: 'disk', path: '/mnt', source: '${{ data }}' } };
    const { tap, project } = tappedProject(lab);
    const other = { ...box, name: 'other', devices, running: false };
    await project.write({ resources: { data, box, other } }).apply();
    tap.calls.length = 0;
    const applying = project.write({ resources: { data, box: { ...box, devices }, other } }).apply();
    await expect
      .poll(() => tap.calls.filter((call) => call.startsWith('PUT')).length, { timeout: 60_000 })
      .toBeGreaterThan(1);
    await lxc(lab, 'start', 'other');
    await applying;
    expect(await inside(lab, 'box', 'grep -c " /mnt " /proc/mounts')).toBe('1');
  });

  test('a project holds its own instances, and its cached image does not block the destroy', async () => {
    const before = await inventory(lab);
    const devices = { root: { type: 'disk', path: '/', pool: 'default', size: '1G' } };
    const project = labProject(lab).write({
      resources: {
        team: { kind: 'lxd.project', name: 'team' },
        inner: {
          ...box,
          image: 'images:busybox/1',
          project: '${{ team }}',
          devices,
          provision: [{ run: 'hostname >/seen' }],
        },
        shot: { kind: 'lxd.snapshot', name: 'shot', instance: '${{ inner }}' },
        outer: { ...box, running: false },
      },
    });
    await project.apply();
    expect(await inventory(lab)).toEqual(
      expect.arrayContaining(['team: instance box', 'team: snapshot box/shot', 'default: instance box']),
    );
    expect(await lxc(lab, 'file', 'pull', '--project', 'team', 'box/seen', '-')).toBe('box');
    expect(await project.actions()).toEqual([]);
    await project.destroy();
    expect(await inventory(lab)).toEqual(before);
  });

  test('provision runs through the server, leaves no output there, and reports a failure', async () => {
    const provision = [
      { content: 'a "b" $c', to: '/opt/x y/z', mode: '0640' },
      { run: 'echo "$WHO" >>/ran', env: { WHO: '${{ self.name }}; reboot' } },
      { run: 'echo no luck >&2; test -e /fixed' },
    ];
    const project = labProject(lab).write({ resources: { box: { ...box, provision } } });
    expect((await project.run('apply', '--auto-approve')).stderr).toMatch(
      /step 3 failed: it exited with status 1[\s\S]*no luck/,
    );
    await inside(lab, 'box', 'touch /fixed');
    await project.apply();
    expect(await inside(lab, 'box', 'stat -c %a "/opt/x y/z"; cat /ran "/opt/x y/z"')).toBe(
      '640\nbox; reboot\na "b" $c',
    );
    expect(await lxc(lab, 'query', '/1.0/instances/box/logs')).not.toContain('exec_');
  });

  test('a create whose reply is lost is finished, and a copy that inherits its mark is left alone', async () => {
    const { tap, project } = tappedProject(lab);
    tap.loses = (call) => call.startsWith('POST /1.0/instances?');
    await project.write({ resources: { box } }).run('apply', '--auto-approve');
    expect(await project.statuses()).toEqual({ box: 'pending' });
    expect(await project.actions()).toEqual(['resume box']);
    await lxc(lab, 'copy', 'box', 'copy');
    await project.apply();
    expect(tap.calls.filter((call) => call.startsWith('POST'))).toHaveLength(1);
    expect(await lxc(lab, 'list', '-cns', '-fcsv')).toBe('box,RUNNING\ncopy,STOPPED');
    await project.destroy();
    expect((await all(lab, 'instances')).map(({ name }) => name)).toEqual(['copy']);
    await lxc(lab, 'delete', 'copy');
  });

  test('what the server would refuse, or take and not do, is refused at plan', async () => {
    const store = { kind: 'lxd.pool', name: 'store', driver: 'btrfs', size: '256M' };
    const data = { kind: 'lxd.volume', name: 'data', pool: 'store', size: '32M' };
    const project = labProject(lab).write({ resources: { store, data } });
    await project.apply();
    expect((await project.run('plan', '--replace', 'store')).stderr).toContain(
      'cannot be replaced while it holds volume data',
    );
    project.write({
      resources: {
        store: { ...store, size: '1G' },
        data,
        vm: { ...box, name: 'vm', type: 'vm' },
        typo: { ...box, name: 'typo', image: 'busybx', profiles: ['defualt'], target: 'node1' },
        far: { ...box, name: 'far', image: 'imags:debian/12' },
      },
    });
    const { stderr } = await project.run('plan');
    for (const text of [
      'not grow the pool',
      'cannot run virtual machines',
      'Did you mean "busybox"?',
      'Did you mean "default"?',
      'not in a cluster',
      'Did you mean "images"?',
    ])
      expect(stderr).toContain(text);
    project.write({ resources: { store, data: { ...data, size: '16M' } } });
    expect((await project.run('plan')).stderr).toContain('cannot shrink');
  });

  test('three of each kind take as many requests to refresh as one', async () => {
    const { tap, project } = tappedProject(lab);
    const refresh = async (count) => {
      const each = (stem, fields) => ({ [stem]: { ...fields, count, name: `${stem}\${{ index }}` } });
      const resources = {
        ...each('team', { kind: 'lxd.project' }),
        ...each('store', { kind: 'lxd.pool' }),
        ...each('data', { kind: 'lxd.volume' }),
        ...each('base', { kind: 'lxd.image', remote: 'images:busybox/1' }),
        ...each('net', { kind: 'lxd.network', config: { 'ipv4.address': 'none', 'ipv6.address': 'none' } }),
        ...each('acl', { kind: 'lxd.network_acl' }),
        ...each('small', { kind: 'lxd.profile' }),
        ...each('box', { ...box, profiles: ['default', '${{ small[index] }}'] }),
        ...each('shot', { kind: 'lxd.snapshot', instance: '${{ box[index] }}' }),
        door: { kind: 'lxd.network_forward', count, network: 'lxdbr0', listen_address: '192.0.2.${{ index + 1 }}' },
      };
      await project.write({ resources }).apply();
      tap.calls.length = 0;
      expect(await project.actions()).toEqual([]);
      return tap.calls.toSorted();
    };
    const one = await refresh(1);
    // The server itself, and a list for each kind but snapshots, which come with their instances.
    expect(one).toHaveLength(10);
    expect(await refresh(3)).toEqual(one);
  });

  test('a lost state is recovered from the marks', async () => {
    const project = labProject(lab).write({
      resources: {
        base: { kind: 'lxd.image', name: 'base', remote: 'images:busybox/1' },
        data: { kind: 'lxd.volume', name: 'data' },
        box: { ...box, image: 'base', devices: { data: { type: 'disk', path: '/mnt', source: '${{ data }}' } } },
        door: { kind: 'lxd.network_forward', network: 'lxdbr0', listen_address: '192.0.2.9' },
        shot: { kind: 'lxd.snapshot', name: 'shot', instance: 'box' },
      },
    });
    const empty = await inventory(lab);
    await project.apply();
    const before = await project.list();
    rmSync(project.path('.vmctl'), { recursive: true });
    await project.ok('state', 'recover', '--auto-approve');
    expect(await project.list()).toEqual(before);
    await project.apply();
    expect(await project.actions()).toEqual([]);
    await project.destroy();
    expect(await inventory(lab)).toEqual(empty);
  });

  test('the homelab grows by one runner, keeps volumes, and touches nothing of others', async () => {
    const profile = await query(lab, 'profiles/default');
    const [project, neighbour] = [labProject(lab).copyExample('homelab'), labProject(lab).copyExample('homelab')];
    const vars = (role, count) =>
      ['image=busybox', `role=${role}`, `count=${count}`].flatMap((text) => ['--var', text]);
    await Promise.all([project.apply(...vars('runner', 4)), neighbour.apply(...vars('vault', 1))]);
    const vault = await query(lab, 'instances/vault01');

    expect((await project.actions(...vars('runner', 5))).sort()).toEqual([
      'create data["runner05"]',
      'create node["runner05"]',
    ]);
    await inside(lab, 'runner02', 'echo kept >/var/lib/docker/marker; touch /gone');
    await project.apply(...vars('runner', 5), '--replace', 'node["runner02"]');
    expect(await inside(lab, 'runner02', 'cat /var/lib/docker/marker; test ! -e /gone')).toBe('kept');

    await project.destroy(...vars('runner', 5));
    expect(await query(lab, 'instances/vault01')).toEqual(vault);
    await neighbour.destroy(...vars('vault', 1));
    expect(await query(lab, 'profiles/default')).toEqual(profile);
  });
});
