import { expect, test } from 'vitest';
import { inside, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { describeWithLab } from '../../support/lab.ts';
import { box, byHand, labProject, pidOf, refusal, tappedProject } from './support.ts';

const nic = (network, keys = {}) => ({ type: 'nic', network, ...keys });
const root = { type: 'disk', path: '/', pool: 'default' };
const network = (name, third) => ({
  kind: 'lxd.network',
  name,
  config: { 'ipv4.address': `10.${third}.0.1/24`, 'ipv6.address': 'none' },
});

await describeWithLab('lxd', 'devices and claims on real LXD', (lab) => {
  const getsAddress = (name, prefix) =>
    expect.poll(() => inside(lab, name, 'ip -4 address show eth0'), { timeout: 20_000 }).toContain(`inet ${prefix}`);
  const macOf = (name) => inside(lab, name, 'cat /sys/class/net/eth0/address');
  const pair = (project, devicesOf) => (first, second) =>
    project.write({
      resources: {
        a: { ...box, name: 'a', devices: devicesOf(first), wait_for: 'ip' },
        b: { ...box, name: 'b', devices: devicesOf(second), wait_for: 'ip' },
      },
    });
  const fixed = (host) => ({ eth0: nic('lxdbr0', { 'ipv4.address': `10.77.0.${host}` }) });

  test('addresses are swapped and shifted, and each guest gets its new one', async () => {
    const project = labProject(lab);
    const declare = pair(project, fixed);
    await declare(11, 12).apply();
    await byHand(lab, 'config device set a eth0 user.theirs=kept');
    const cloudInitId = (name) => lxc(lab, 'config', 'get', name, 'volatile.cloud-init.instance-id');
    const identities = () => Promise.all(['a', 'b'].flatMap((name) => [macOf(name), cloudInitId(name)]));
    const before = await identities();
    for (const [first, second] of [
      [12, 11],
      [11, 13],
      [13, 11],
    ]) {
      if (first === 13)
        await byHand(
          lab,
          'config device set a eth0 ipv4.address=10.77.0.15',
          'config device set b eth0 ipv4.address=10.77.0.16',
        );
      expect(await declare(first, second).plan()).toMatchObject([{ impact: 'restart' }, { impact: 'restart' }]);
      await project.apply();
      await getsAddress('a', `10.77.0.${first}/`);
      await getsAddress('b', `10.77.0.${second}/`);
    }
    expect(await identities()).toEqual(before);
    expect(await project.plan('--drift', '--strict')).toMatchObject([
      { extras: ['key "user.theirs" of device "eth0"'] },
    ]);
  });

  test.each([1, 2, 3, 4, 5, 6])('a swap that loses the reply to write %i can be reverted', async (nth) => {
    const { tap, project } = tappedProject(lab);
    const declare = pair(project, fixed);
    await declare(21, 22).apply();
    const macs = [await macOf('a'), await macOf('b')];
    let writes = 0;
    tap.loses = (call) => call.startsWith('PUT') && ++writes >= nth;
    await refusal(declare(22, 21), 'apply', '--auto-approve');
    tap.loses = () => false;
    await declare(21, 22).apply();
    await getsAddress('a', '10.77.0.21/');
    await getsAddress('b', '10.77.0.22/');
    expect([await macOf('a'), await macOf('b'), await project.actions()]).toEqual([...macs, []]);
  });

  test('MACs and the ports of proxies are swapped', async () => {
    const project = labProject(lab);
    const declare = pair(project, (digit) => ({
      eth0: nic('lxdbr0', { hwaddr: `00:16:3e:00:00:0${digit}` }),
      web: { type: 'proxy', listen: `tcp:127.0.0.1:808${digit}`, connect: 'tcp:127.0.0.1:80' },
    }));
    await declare(1, 2).apply();
    await declare(2, 1).apply();
    expect([await macOf('a'), await macOf('b')]).toEqual(['00:16:3e:00:00:02', '00:16:3e:00:00:01']);
    expect(await lxc(lab, 'config', 'device', 'get', 'a', 'web', 'listen')).toBe('tcp:127.0.0.1:8082');
  });

  test('IPv6 addresses are swapped live, and both guests stay online', async () => {
    const project = labProject(lab);
    const config = { 'ipv4.address': '10.9.0.1/24', 'ipv6.address': 'fd42::1/64', 'ipv6.dhcp.stateful': true };
    const guest = (name, host) => ({
      ...box,
      name,
      devices: { eth0: nic('net', { 'ipv6.address': `fd42::${host}` }) },
    });
    const declare = (a, b) =>
      project.write({ resources: { net: { ...network('net', 9), config }, a: guest('a', a), b: guest('b', b) } });
    await declare(11, 12).apply();
    for (const name of ['a', 'b']) await getsAddress(name, '10.9.0.');
    const guests = () => lxc(lab, 'list', '-cnp4', '-fcsv');
    const before = await guests();
    await declare(12, 11).apply('--deny', 'restart');
    expect(await guests()).toBe(before);
    expect(await lxc(lab, 'config', 'device', 'get', 'a', 'eth0', 'ipv6.address')).toBe('fd42::12');
  });

  test('instances of two projects swap addresses and ports on the network that they share', async () => {
    const project = labProject(lab);
    const team = {
      kind: 'lxd.project',
      name: 'team',
      config: { 'features.images': false, 'features.profiles': false },
    };
    const devices = (host) => ({
      ...fixed(host),
      web: { type: 'proxy', listen: `tcp:127.0.0.1:80${host}`, connect: 'tcp:127.0.0.1:80' },
    });
    const declare = (a, b) =>
      project.write({
        resources: {
          team,
          a: { ...box, name: 'a', devices: devices(a) },
          b: { ...box, name: 'b', devices: devices(b), project: '${{ team }}' },
        },
      });
    await declare(31, 32).apply();
    await declare(32, 31).apply();
    await getsAddress('a', '10.77.0.32/');
    await expect
      .poll(() => lxc(lab, 'list', '--project', 'team', '-c4', '-fcsv'), { timeout: 20_000 })
      .toContain('10.77.0.31');
  });

  test('a network that a command in depends_on has yet to make is only a warning', async () => {
    const lxcNetwork = (verb, ...rest) => ['sh', '-c', `lxc network ${verb} made ${rest.join(' ')} </dev/null`];
    const create = lxcNetwork('create', 'ipv4.address=10.9.0.1/24', 'ipv6.address=none');
    const hook = { kind: 'local.command', create, destroy: lxcNetwork('delete') };
    const declare = (fields) =>
      project.write({ resources: { hook, box: { ...box, devices: { eth0: nic('made') }, ...fields } } });
    const project = labProject(lab);
    expect(await refusal(declare({}), 'plan')).toMatch(/error: .*no network "made"/);
    expect((await declare({ depends_on: ['hook'] }).run('plan')).stderr).toMatch(/warning: .*no network "made"/);
    await project.apply();
    await getsAddress('box', '10.9.0.');
  });

  test('subnets, aliases, and the networks and paths within one instance are swapped', async () => {
    const project = labProject(lab);
    const volume = (name) => ({ kind: 'lxd.volume', name });
    const disk = (source, path) => ({ type: 'disk', pool: 'default', source, path });
    const declare = (x, y) =>
      project.write({
        resources: {
          one: network('one', x),
          two: network('two', y),
          net8: network('net8', 18),
          net9: network('net9', 19),
          pulled: { kind: 'lxd.image', name: `base${x}`, remote: 'images:busybox/1' },
          uploaded: { kind: 'lxd.image', name: `base${y}`, source: `${lab.directory}/image/root.squashfs` },
          left: volume('left'),
          right: volume('right'),
          box: {
            ...box,
            devices: {
              eth0: nic(`net${x}`, { name: 'eth0' }),
              eth1: nic(`net${y}`, { name: 'eth1' }),
              left: disk('left', `/mnt/${x}`),
              right: disk('right', `/mnt/${y}`),
            },
          },
        },
      });
    await declare(8, 9).apply();
    await inside(lab, 'box', 'touch /mnt/8/left');
    await declare(9, 8).apply();
    await getsAddress('box', '10.19.0.');
    expect(await inside(lab, 'box', 'ls /mnt/9')).toBe('left');
    expect(await lxc(lab, 'network', 'get', 'one', 'ipv4.address')).toBe('10.9.0.1/24');
    expect(await query(lab, 'images/aliases/base9')).toMatchObject({
      target: (await project.list()).find(({ address }) => address === 'pulled').id.split('#')[0],
    });
  });

  test('a NIC that moves to another network in any way is announced as a restart, and gets the guest online', async () => {
    const project = labProject(lab);
    const declare = (devices, profiles = ['default']) =>
      project.write({
        resources: { net: network('net', 9), box: { ...box, profiles, devices: { root, ...devices } } },
      });
    await declare({}).apply();
    for (const [devices, profiles, prefix] of [
      [{ eth0: nic('net') }, undefined, '10.9.0.'],
      [{}, undefined, '10.77.0.'],
      [{ eth0: nic('lxdbr0', { 'security.port_isolation': true }) }, [], '10.77.0.'],
      [{ eth0: nic('lxdbr0') }, [], '10.77.0.'],
      [{ lan: nic('net') }, [], '10.9.0.'],
    ]) {
      expect(await declare(devices, profiles).plan()).toMatchObject([{ impact: 'restart' }]);
      await project.apply();
      await getsAddress('box', prefix);
    }
    const pid = await pidOf(lab);
    const address = (await lxc(lab, 'list', '-c4', '-fcsv')).split(' ')[0];
    await declare({ lan: nic('net', { 'ipv4.address': address }) }, []).apply('--deny', 'restart');
    expect(await pidOf(lab)).toBe(pid);
  });

  test("a profile's NIC gets another key, under our instance and under somebody else's", async () => {
    const project = labProject(lab);
    const declare = (key) =>
      project.write({
        resources: {
          small: { kind: 'lxd.profile', name: 'small', devices: { root, [key]: nic('lxdbr0') } },
          box: { ...box, profiles: ['small'] },
        },
      });
    await declare('eth0').apply();
    await byHand(lab, 'launch busybox theirs -p small');
    expect(await declare('lan').plan()).toContainEqual(expect.objectContaining({ address: 'box', impact: 'restart' }));
    await project.apply();
    await getsAddress('box', '10.77.0.');
    for (const name of ['box', 'theirs']) {
      const { devices, expanded_devices } = await query(lab, `instances/${name}`);
      expect([devices, Object.keys(expanded_devices)]).toEqual([{}, ['lan', 'root']]);
    }
    await byHand(lab, 'delete -f theirs');
  });

  test('a guest whose new NIC the server refuses is online again with the old one', async () => {
    const project = labProject(lab);
    const declare = (devices) =>
      project.write({ resources: { box: { ...box, profiles: [], devices: { root, ...devices } } } });
    await declare({ eth0: nic('lxdbr0') }).apply();
    const mac = await macOf('box');
    await refusal(declare({ lan: nic('lxdbr0', { 'no.such.key': 1 }) }), 'apply', '--auto-approve');
    await getsAddress('box', '10.77.0.');
    expect(await macOf('box')).toBe(mac);
  });

  test('what would keep an instance from starting is refused before it is stopped or deleted', async () => {
    const project = labProject(lab);
    const declare = (fields) => project.write({ resources: { box: { ...box, ...fields } } });
    await declare({}).apply();
    await byHand(lab, 'init --empty theirs', 'config device add theirs eth0 nic network=lxdbr0 ipv4.address=10.77.0.9');
    const pid = await pidOf(lab);
    const devices = {
      eth0: nic('lxdbr0', { 'ipv4.address': '10.77.0.9' }),
      eth1: nic('lxdbr1'),
      eth2: { type: 'nic', nictype: 'bridged', parent: 'br9' },
      key: { type: 'usb', vendorid: 'dead', productid: 'beef', required: true },
      card: { type: 'gpu', pci: '0000:ff:1f.7' },
      one: { type: 'disk', path: '/a', pool: 'defualt', source: 'data' },
      two: { type: 'disk', path: '/b', pool: 'default', source: 'lost' },
    };
    for (const flags of [[], ['--replace', 'box']]) {
      const errors = await refusal(declare({ devices }), 'apply', '--auto-approve', ...flags);
      for (const text of [
        'the instance theirs already has this address',
        'no network "lxdbr1"',
        'no interface "br9"',
        'no USB device dead:beef',
        'no GPU at 0000:ff:1f.7',
        'no pool "defualt"',
        'no volume "lost"',
      ])
        expect(errors).toMatch(new RegExp(`error: .*${text}`));
    }
    expect(await refusal(declare({ profiles: [] }), 'plan')).toContain('it would have no root disk');

    // A device that somebody else added counts too, but only if the plan restarts the instance.
    const link = (...args) => run('bash', ['fixtures/labs/lxd/lab.sh', 'exec', lab.directory, 'ip', 'link', ...args]);
    await link('add', 'br8', 'type', 'bridge');
    await byHand(lab, 'config device add box eth8 nic nictype=bridged parent=br8');
    await link('delete', 'br8');
    await declare({ memory: '64M' }).apply();
    const restarting = declare({ config: { 'limits.kernel.nofile': 777 } });
    expect(await refusal(restarting, 'apply', '--auto-approve')).toContain('no interface "br8"');
    expect(await pidOf(lab)).toBe(pid);
    await byHand(lab, 'delete theirs');
  });

  test('an instance whose stopped copy has its address is not restarted or replaced', async () => {
    const project = labProject(lab);
    const declare = (fields) => project.write({ resources: { box: { ...box, devices: fixed(60), ...fields } } });
    await declare({}).apply();
    await byHand(lab, 'copy box backup');
    const pid = await pidOf(lab);
    await declare({ memory: '64M' }).apply();
    const restarting = declare({ config: { 'limits.kernel.nofile': 777 } });
    for (const flags of [[], ['--replace', 'box']])
      expect(await refusal(restarting, 'apply', '--auto-approve', ...flags)).toContain(
        'the instance backup already has this address',
      );
    expect(await pidOf(lab)).toBe(pid);
    await byHand(lab, 'config device unset backup eth0 ipv4.address');
    await restarting.apply();
    await byHand(lab, 'delete backup');
  });

  test('a root disk that a command in depends_on has yet to add is only a warning', async () => {
    await byHand(lab, 'profile create late');
    const create = 'lxc profile device add late root disk path=/ pool=default'.split(' ');
    const project = labProject(lab).write({
      resources: {
        hook: { kind: 'local.command', create },
        box: { ...box, running: false, profiles: ['late'], depends_on: ['hook'] },
      },
    });
    await project.apply();
    expect(await query(lab, 'instances/box')).toMatchObject({ expanded_devices: { root } });
    await project.destroy();
    await byHand(lab, 'profile delete late');
  });

  test("a disk that names a VM's root volume is not looked up among the custom ones", async () => {
    const devices = { theirs: { type: 'disk', pool: 'default', source: 'vm', 'source.type': 'virtual-machine' } };
    const project = labProject(lab).write({ resources: { box: { ...box, devices } } });
    expect(await project.actions()).toEqual(['create box']);
  });

  test('the keys that others set on a device outlast a replacement of its network or volume', async () => {
    const project = labProject(lab);
    const declare = (name) =>
      project.write({
        resources: {
          net: network(name, 31),
          data: { kind: 'lxd.volume', name },
          lan: { kind: 'lxd.profile', name: 'lan', devices: { eth1: nic('${{ net }}') } },
          box: {
            ...box,
            devices: { eth0: nic('${{ net }}'), data: { type: 'disk', path: '/mnt', source: '${{ data }}' } },
          },
        },
      });
    await declare('one').apply();
    await byHand(
      lab,
      'config device set box eth0 ipv4.address=10.31.0.9',
      'config device set box data readonly=true',
      'profile device set lan eth1 name=lan0',
    );
    await declare('two').apply();
    const [instance, profile] = [await query(lab, 'instances/box'), await query(lab, 'profiles/lan')];
    expect(instance).toMatchObject({
      devices: { eth0: nic('two', { 'ipv4.address': '10.31.0.9' }), data: { source: 'two', readonly: 'true' } },
    });
    expect(profile).toMatchObject({ devices: { eth1: nic('two', { name: 'lan0' }) } });
    expect(JSON.stringify([instance, profile])).not.toContain('user.vmctl.detached');
    await getsAddress('box', '10.31.0.9');
  });
});
