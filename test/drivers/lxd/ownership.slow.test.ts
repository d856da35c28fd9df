import { expect, test } from 'vitest';
import { instanceMarker, inventory, lxc, query, volumeMarker } from '../../../fixtures/labs/lxd/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { describeWithLab } from '../../support/lab.ts';
import { box, byHand, labProject, pidOf, refusal } from './support.ts';

const off = { ...box, running: false };
const data = { kind: 'lxd.volume', name: 'data' };
const mounted = { data: { type: 'disk', path: '/mnt', source: '${{ data }}' } };
const everyKind = {
  team: { kind: 'lxd.project', name: 'team' },
  store: { kind: 'lxd.pool', name: 'store', driver: 'btrfs', size: '256M', config: { 'volume.size': '32M' } },
  data: { ...data, pool: '${{ store }}' },
  net: { kind: 'lxd.network', name: 'net', config: { 'ipv4.address': '10.9.0.1/24' } },
  door: { kind: 'lxd.network_forward', network: '${{ net }}', listen_address: '192.0.2.1' },
  acl: { kind: 'lxd.network_acl', name: 'acl' },
  small: { kind: 'lxd.profile', name: 'small', devices: { eth1: { type: 'nic', nictype: 'p2p' } } },
  base: { kind: 'lxd.image', name: 'base', remote: 'images:busybox/1' },
  box: { ...off, cloud_init: { hostname: 'box' }, memory: '64M' },
  shot: { kind: 'lxd.snapshot', name: 'shot', instance: '${{ box }}' },
  copy: { kind: 'lxd.snapshot', name: 'copy', volume: '${{ data }}' },
};

await describeWithLab('lxd', 'whose object it is, on real LXD', (lab) => {
  const names = () => lxc(lab, 'list', '-cn', '-fcsv');

  test('what a second state imports is forgotten by the first, for every kind', async () => {
    const empty = await inventory(lab);
    const [first, second] = [labProject(lab).write({ resources: everyKind }), labProject(lab)];
    await first.apply();
    const before = await inventory(lab);
    const imports = (await first.list()).map(({ address, id }) => [address, { ...everyKind[address], import: id }]);
    await second.write({ resources: Object.fromEntries(imports) }).apply();

    first.write({ resources: {} });
    expect((await first.actions()).sort()).toEqual(
      Object.keys(everyKind)
        .map((key) => `forget ${key}`)
        .sort(),
    );
    await first.apply();
    expect(await inventory(lab)).toEqual(before);
    expect(await second.actions()).toEqual([]);

    const { shot: _, ...rest } = everyKind;
    await second.write({ resources: rest }).apply();
    expect(Object.keys((await query(lab, 'instances/box')).config).join()).not.toContain('user.vmctl.');
    await second.destroy();
    expect(await inventory(lab)).toEqual(empty);
  });

  test('strict drift is empty for untouched objects, and names what others add to each kind', async () => {
    const project = labProject(lab).write({ resources: everyKind });
    await project.apply();
    expect(await project.plan('--drift', '--strict')).toEqual([]);
    await byHand(
      lab,
      'project set team limits.instances=3',
      'profile set default security.nesting=true --project team',
      'storage set store rsync.bwlimit=1MiB',
      'storage volume snapshot store data nightly',
      'query -X POST -d {"name":"b0"} --wait /1.0/storage-pools/store/volumes/custom/data/backups',
      'query -X POST -d {"name":"b1"} --wait /1.0/instances/box/backups',
      'network set net ipv4.nat=true',
      'profile set small user.password=hunter2',
      'profile device set small eth1 mtu=1400',
      'profile add box small',
      `image alias create theirs ${(await query(lab, 'images/aliases/base')).target}`,
    );
    const changes = await project.plan('--drift', '--strict');
    expect(Object.fromEntries(changes.map(({ address, extras }) => [address, extras]))).toEqual({
      team: ['config key "security.nesting" of its default profile', 'config key "limits.instances"'],
      store: ['config key "rsync.bwlimit"'],
      data: ['snapshot "nightly"', 'backup "b0"'],
      net: ['config key "ipv4.nat"'],
      small: ['key "mtu" of device "eth1"', 'config key "user.password"'],
      base: ['alias "theirs"'],
      box: ['backup "b1"', 'use of profile "small"'],
    });
    expect(await project.plan('--drift')).toEqual([]);
    await byHand(lab, 'profile remove box small');
  });

  test('a snapshot that the state has dropped, or lost to another, is listed when its instance is deleted', async () => {
    const taken = { ...everyKind.shot, name: 'taken' };
    const project = labProject(lab).write({ resources: { box: off, shot: everyKind.shot, taken } });
    await project.apply();
    await project.ok('state', 'rm', 'shot');
    await labProject(lab)
      .write({ resources: { taken: { ...taken, instance: 'box', import: 'box/taken' } } })
      .apply();
    expect(await project.write({ resources: {} }).plan()).toContainEqual(
      expect.objectContaining({ address: 'box', extras: ['snapshot "shot"', 'snapshot "taken"'] }),
    );
  });

  test('what others add to an imported default profile is drift, and is not lost by a delete', async () => {
    const profile = { kind: 'lxd.profile', name: 'default', import: 'default' };
    const project = labProject(lab).write({ resources: { profile } });
    await project.apply();
    expect(await project.plan('--drift', '--strict')).toMatchObject([
      { extras: ['nic device "eth0"', 'disk device "root"'] },
    ]);
    await project.destroy('--deny', 'data-loss');
    expect(await lxc(lab, 'profile', 'device', 'list', 'default')).toContain('root');
  });

  test('what was attached by hand to an object of this state is not deleted', async () => {
    const { net, acl } = everyKind;
    const staying = { box: off, mine: { kind: 'lxd.profile', name: 'mine' } };
    const leaving = {
      net,
      acl,
      data,
      small: { kind: 'lxd.profile', name: 'small' },
      store: { kind: 'lxd.pool', name: 'store' },
    };
    const project = labProject(lab).write({ resources: { ...staying, ...leaving } });
    await project.apply();
    await byHand(
      lab,
      'config device add box eth1 nic network=net',
      'config device add box data disk pool=default source=data path=/mnt',
      'profile add box small',
      'profile device add mine root disk pool=store path=/',
    );
    const errors = await refusal(project.write({ resources: staying }), 'plan');
    for (const key of ['net', 'data', 'small'])
      expect(errors).toMatch(new RegExp(`${key}: .*used by instance box, to which somebody attached it`));
    expect(errors).toMatch(/store: .*used by profile mine, to which/);
    expect(errors).not.toContain('acl: ');
    await byHand(
      lab,
      'config device remove box eth1 data',
      'profile remove box small',
      'profile device remove mine root',
    );
    await project.apply();
  });

  test('a volume or a forward that appears after the plan stops the delete of its project or network', async () => {
    const { team, net } = everyKind;
    const script =
      'lxc storage volume create default late --project team && lxc network forward create net 192.0.2.7 </dev/null';
    const hook = {
      kind: 'local.command',
      create: ['true'],
      destroy: ['sh', '-c', script],
      depends_on: ['team', 'net'],
    };
    const project = labProject(lab).write({ resources: { team, net, hook } });
    await project.apply();
    const errors = await refusal(project, 'destroy', '--auto-approve');
    expect(errors).toMatch(/team: .*holds volume late/);
    expect(errors).toMatch(/net: .*holds forward 192\.0\.2\.7/);
    await byHand(lab, 'storage volume delete default late --project team', 'network forward delete net 192.0.2.7');
  });

  test('a copy that has taken the name of its original is not deleted, and neither is its snapshot', async () => {
    const project = labProject(lab).write({ resources: { box: off, shot: everyKind.shot } });
    await project.apply();
    await byHand(lab, 'copy box copy', 'delete box', 'rename copy box');
    expect(await refusal(project, 'plan')).toContain('already exists');
    await project.destroy();
    expect(await query(lab, 'instances/box/snapshots')).toHaveLength(1);
    await byHand(lab, 'delete box');
  });

  test('a replica that has kept the UUID is not taken for a renamed instance', async () => {
    const project = labProject(lab).write({ resources: { box: off, shot: everyKind.shot } });
    await project.apply();
    await byHand(lab, 'copy box replica', 'copy box replica --refresh', 'delete box');
    expect(await refusal(project, 'plan')).toMatch(/the instance "replica" has its mark[\s\S]*--replace/);
    const { stderr } = await project.run('destroy', '--auto-approve');
    expect(stderr).toContain('"replica" may be a copy of it');
    expect(await project.list()).toEqual([]);
    expect(await query(lab, 'instances/replica/snapshots')).toHaveLength(1);
    await byHand(lab, 'delete replica');
  });

  test('a rename that the manifest repeats changes nothing, and a new name in the manifest alone replaces', async () => {
    const project = labProject(lab);
    const declare = (name) => project.write({ resources: { box: { ...box, name }, shot: everyKind.shot } });
    await declare('box').apply();
    await byHand(lab, 'stop -f box', 'rename box web', 'start web');
    const pid = await pidOf(lab, 'web');
    expect(await project.plan('--drift', '--strict')).not.toContainEqual(
      expect.objectContaining({ extras: ['snapshot "shot"'] }),
    );
    expect(await declare('web').actions()).toEqual([]);
    await project.apply();
    expect(await project.plan('--drift', '--strict')).toEqual([]);
    expect(await pidOf(lab, 'web')).toBe(pid);
    expect(await declare('other').actions()).toContain('replace box');
    await byHand(lab, 'stop -f web', 'rename web later');
    await project.destroy();
    expect(await names()).toBe('');
  });

  test('two instances whose names were swapped by hand get their own back', async () => {
    const project = labProject(lab).write({ resources: { a: { ...box, name: 'a' }, b: { ...off, name: 'b' } } });
    await project.apply();
    await instanceMarker(lab, 'a').write('a');
    await byHand(lab, 'stop -f a', 'rename a c', 'rename b a', 'rename c b', 'start b');
    await project.apply('--deny', 'data-loss');
    expect(await lxc(lab, 'list', '-cns', '-fcsv')).toBe('a,RUNNING\nb,STOPPED');
    expect(await instanceMarker(lab, 'a').read()).toBe('a');
  });

  test('a root disk that was moved stays in its new pool, with or without the same edit', async () => {
    const project = labProject(lab);
    const store = { kind: 'lxd.pool', name: 'store' };
    const declare = (pool, fields = {}) =>
      project.write({
        resources: {
          store,
          box: {
            ...off,
            depends_on: ['store'],
            devices: pool && { root: { type: 'disk', path: '/', pool } },
            ...fields,
          },
        },
      });
    await declare('default').apply();
    await instanceMarker(lab, 'box').write('kept');
    await byHand(lab, 'move box --storage store');
    expect(await project.run('plan', '--detailed-exitcode')).toMatchObject({
      status: 0,
      stderr: expect.stringContaining('has been moved to the pool "store"'),
    });
    await declare('default', { memory: '64M' }).apply('--deny', 'restart');
    expect(await project.plan('--drift', '--strict')).toMatchObject([{ extras: ['root disk in the pool "store"'] }]);
    expect(await refusal(declare(undefined), 'plan')).toContain('its root disk is in the pool "store"');
    await declare('store').apply('--deny', 'restart');
    expect(await project.plan('--drift', '--strict')).toEqual([]);
    expect(await lxc(lab, 'config', 'device', 'get', 'box', 'root', 'pool')).toBe('store');

    // With a new name as well, it could be a replica, so the manifest must agree.
    await byHand(lab, 'move box --storage default', 'rename box web');
    expect(await refusal(project, 'plan')).toContain('the instance "web" has its mark');
    await declare('default', { name: 'web', memory: '48M' }).apply('--deny', 'restart');
    expect(await instanceMarker(lab, 'web').read()).toBe('kept');
    await project.destroy();
    expect(await names()).toBe('');
  });

  test('a volume that was renamed or moved is never swapped for a blank one, and is followed once the manifest agrees', async () => {
    const project = labProject(lab);
    const store = { kind: 'lxd.pool', name: 'store' };
    const declare = (fields) =>
      project.write({
        resources: { store, data: { ...data, ...fields }, copy: everyKind.copy, box: { ...off, devices: mounted } },
      });
    await declare({}).apply();
    await volumeMarker(lab, 'default', 'data').write('kept');
    await byHand(lab, 'storage volume rename default data files');
    expect(await refusal(project, 'plan')).toContain('the volume "default/files" has its mark');
    expect(await declare({ name: 'files' }).actions()).toEqual([]);
    await project.apply();

    await byHand(lab, 'config device remove box data', 'storage volume move default/files store/files');
    expect(await refusal(project, 'plan')).toContain('the volume "store/files" has its mark');
    await declare({ name: 'files', pool: 'store', description: 'moved' }).apply('--deny', 'data-loss');
    expect(await project.actions()).toEqual([]);
    expect(await query(lab, 'instances/box')).toMatchObject({ devices: { data: { pool: 'store', source: 'files' } } });
    expect(await volumeMarker(lab, 'store', 'files').read()).toBe('kept');
    await project.destroy();
  });

  test('the copy of a volume outlives a replace and a destroy after its original is gone', async () => {
    const project = labProject(lab).write({ resources: { data } });
    await project.apply();
    await byHand(lab, 'storage volume copy default/data default/backup', 'storage volume delete default data');
    await project.apply('--replace', 'data');
    await project.destroy();
    expect((await inventory(lab)).filter((line) => line.includes('volume'))).toEqual([
      'default: volume default/backup',
    ]);
    await byHand(lab, 'storage volume delete default backup');
  });

  test('a frozen instance is restarted only if the plan says so, and saved memory is never discarded', async () => {
    const project = labProject(lab);
    const declare = (fields) => project.write({ resources: { box: { ...box, ...fields } } });
    await declare({}).apply();
    const pid = await pidOf(lab);
    await byHand(lab, 'pause box');
    await declare({ memory: '64M' }).apply('--deny', 'restart');
    expect(await pidOf(lab)).toBe(pid);
    await byHand(lab, 'pause box');
    expect(await declare({ config: { 'limits.kernel.nofile': 777 } }).plan()).toMatchObject([{ impact: 'restart' }]);
    await project.apply();
    expect(await pidOf(lab)).not.toBe(pid);

    // A stateful stop needs CRIU or a VM, so the test sets the flag that it leaves in LXD's database.
    await byHand(lab, 'stop -f box');
    await run('lxd', ['sql', 'global', 'UPDATE instances SET stateful = 1'], lab.env);
    expect(await refusal(project, 'apply', '--auto-approve')).toMatch(/could not be restored[\s\S]*--stateless/);
    expect(await query(lab, 'instances/box')).toMatchObject({ status: 'Stopped', stateful: true });
    expect(await project.plan('--replace', 'box')).toMatchObject([{ extras: ['saved memory'] }]);
  });

  test('what was moved to another project is refused, also if the manifest names none, and is followed once it agrees', async () => {
    const project = labProject(lab);
    const { shot, copy } = everyKind;
    const declare = (fields) =>
      project.write({ resources: { box: { ...off, ...fields }, data: { ...data, ...fields }, shot, copy } });
    await declare({}).apply();
    await byHand(
      lab,
      'project create away -c features.profiles=false',
      'move box box --target-project away',
      'storage volume move default/data default/data --target-project away',
    );
    const errors = await refusal(project, 'plan');
    expect(errors).toContain('the instance "away/box" has its mark');
    expect(errors).toContain('the volume "away/default/data" has its mark');
    await declare({ project: 'away' }).apply('--deny', 'data-loss');
    expect(await project.actions()).toEqual([]);
    // The move has given the instance a root device of its own.
    expect(await project.plan('--drift', '--strict')).toMatchObject([{ fields: [], extras: ['disk device "root"'] }]);
    await project.destroy();
    expect(await lxc(lab, 'storage', 'volume', 'list', 'default', '--project', 'away', '-fcsv')).toBe('');
    await byHand(lab, 'project delete away');
  });

  test('the NAT key that the server set is not drift once its address is turned off', async () => {
    const project = labProject(lab);
    const declare = (address) =>
      project.write({ resources: { net: { kind: 'lxd.network', name: 'net', config: { 'ipv6.address': address } } } });
    await declare('auto').apply();
    await declare('none').apply();
    expect(await lxc(lab, 'network', 'get', 'net', 'ipv6.nat')).toBe('true');
    expect(await project.plan('--drift', '--strict')).toEqual([]);
  });
});
