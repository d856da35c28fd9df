import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { inside, instanceMarker, inventory, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab } from '../../support/lab.ts';
import { box, byHand, labProject, refusal } from './support.ts';

const noAddresses = { 'ipv4.address': 'none', 'ipv6.address': 'none' };

await describeWithLab('lxd', 'a real LXD that others use too', (lab) => {
  test('what holds or serves a foreign object is not deleted, and nothing else is meanwhile', async () => {
    const project = labProject(lab).write({
      resources: {
        team: { kind: 'lxd.project', name: 'team' },
        store: { kind: 'lxd.pool', name: 'store' },
        net: { kind: 'lxd.network', name: 'net', config: { ...noAddresses, 'ipv4.address': '10.9.0.1/24' } },
        small: { kind: 'lxd.profile', name: 'small' },
        data: { kind: 'lxd.volume', name: 'data' },
        box: { ...box, running: false, profiles: ['default', 'small'] },
      },
    });
    await project.apply();
    await byHand(
      lab,
      'storage volume create default precious --project team',
      'storage volume create store theirs',
      'network forward create net 192.0.2.7',
      'copy box copy',
      'config device add copy eth1 nic network=net',
      'config device add copy data disk pool=default source=data path=/mnt',
    );
    const before = await inventory(lab);
    const errors = await refusal(project, 'destroy', '--auto-approve');
    for (const pattern of [
      /team: .*holds volume precious of the project team/,
      /store: .*holds volume theirs/,
      /net: .*holds forward 192\.0\.2\.7/,
      ...['net', 'small', 'data'].map((key) => new RegExp(`${key}: .*used by instance copy, which this state`)),
    ])
      expect(errors).toMatch(pattern);
    expect(await inventory(lab)).toEqual(before);
    await byHand(
      lab,
      'storage volume delete default precious --project team',
      'storage volume delete store theirs',
      'network forward delete net 192.0.2.7',
      'delete copy',
    );
    await project.destroy();
  });

  test('an instance that was renamed and given more by hand is followed, reported, and keeps it all', async () => {
    const project = labProject(lab);
    await project.write({ resources: { box } }).apply();
    await instanceMarker(lab, 'box').write('kept');
    await byHand(
      lab,
      'stop -f box',
      'rename box web',
      'snapshot web before',
      'config set web security.privileged=true',
      `config device add web host disk source=${lab.directory}/www path=/mnt`,
      'start web',
    );
    const extras = ['snapshot "before"', 'disk device "host"', 'config key "security.privileged"'];
    expect(await project.plan('--drift', '--strict')).toMatchObject([{ fields: [{ path: 'name' }], extras }]);

    project.write({ resources: { box: { ...box, memory: '64M' } } });
    expect(await project.plan()).toMatchObject([{ action: 'update', impact: 'restart' }]);
    await project.apply('--deny', 'data-loss');
    expect(await inside(lab, 'box', 'cat /marker; ls -d /mnt/streams')).toBe('kept/mnt/streams');
    expect(await project.plan('--replace', 'box')).toMatchObject([{ impact: 'data-loss', extras }]);
  });

  test('a NIC that gets another key keeps its MAC, and the guest is online afterwards', async () => {
    const root = { type: 'disk', path: '/', pool: 'default' };
    const project = labProject(lab);
    const declare = (key) =>
      project.write({
        resources: { box: { ...box, profiles: [], devices: { root, [key]: { type: 'nic', network: 'lxdbr0' } } } },
      });
    await declare('eth0').apply();
    const mac = await lxc(lab, 'config', 'get', 'box', 'volatile.eth0.hwaddr');
    expect(await declare('lan').plan()).toMatchObject([{ impact: 'restart' }]);
    await project.apply();
    expect(await lxc(lab, 'config', 'device', 'list', 'box')).toMatch(/^(lan\nroot|root\nlan)$/);
    await expect
      .poll(() => inside(lab, 'box', 'ip address show eth0'), { timeout: 60_000 })
      .toMatch(new RegExp(`${mac}[\\s\\S]*inet 10\\.77\\.`));
    // The server's DNS name and fixed address for a NIC follow this entry.
    expect(readFileSync(`${lab.directory}/lxd/networks/lxdbr0/dnsmasq.hosts/box.lan`, 'utf8')).toContain(mac);
  });

  test('what the server trims, drops, respells or overwrites settles, and a plan spells out what a rule matches', async () => {
    const description = ' two\r\nlines\u0085\n';
    const project = labProject(lab).write({
      resources: {
        door: {
          kind: 'lxd.network_forward',
          network: 'lxdbr0',
          listen_address: '192.0.2.1',
          description,
          ports: [{ listen_port: 80, target_address: '10.77.0.5', target_port: '', description }],
        },
        net: { kind: 'lxd.network', name: 'net', config: { ...noAddresses, 'ipv6.address': 'fd42::1/64' } },
        six: {
          kind: 'lxd.network_forward',
          network: 'net',
          listen_address: 'fd43::1',
          config: { target_address: 'FD42:0::02' },
        },
        box: { ...box, running: false, config: { 'image.os': 'ours' } },
        acl: {
          kind: 'lxd.network_acl',
          name: 'acl',
          description,
          config: { 'user.text': description, 'user.empty': '' },
          ingress: [{ action: 'allow', source: [], description }],
          egress: [{ action: 'allow', protocol: 'icmp4', icmp_type: ' 8', description: '' }],
        },
      },
    });
    expect(await project.apply()).toMatch(/source: any/);
    expect(await project.actions()).toEqual([]);
    expect(await query(lab, 'network-acls/acl')).toMatchObject({
      description,
      ingress: [{ description: 'two\r\nlines' }],
    });
  });

  test('a key that was set by hand on a device that the manifest drops is named in the plan', async () => {
    const declare = (devices: object) => ({
      resources: {
        shared: { kind: 'lxd.profile', name: 'shared', devices },
        box: { ...box, running: false, devices },
      },
    });
    const project = labProject(lab).write(declare({ null: { type: 'unix-char', path: '/dev/null' } }));
    await project.apply();
    await byHand(lab, 'config device set box null mode=0600', 'profile device set shared null uid=7');
    const { stderr } = await project.write(declare({})).run('plan');
    expect(stderr).toContain('box: the key "mode" of device "null" was added by hand');
    expect(stderr).toContain('shared: the key "uid" of device "null" was added by hand');
  });
});
