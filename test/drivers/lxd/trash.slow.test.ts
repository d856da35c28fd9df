import { copyFileSync, rmSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { all, imageFile, inside, inventory, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab } from '../../support/lab.ts';
import { expectBackFromDeadImage } from './dead-image.ts';
import { box, byHand, identityOf, refusal, undoProject } from './support.ts';

const net = { kind: 'lxd.network', name: 'net0', config: { 'ipv4.address': '10.41.0.1/24', 'ipv6.address': 'none' } };
const data = { kind: 'lxd.volume', name: 'data' };
const image = { kind: 'lxd.image', name: 'base', source: 'root.squashfs' };

await describeWithLab('lxd', 'the trash on real LXD', (lab) => {
  const names = async (path: string, project?: string) => (await all(lab, path, project)).map(({ name }) => name);
  const keptName = async () => (await names('instances')).find((name) => name.startsWith('vmctl-trash-')) ?? '';
  const withImage = () => {
    const made = undoProject(lab);
    copyFileSync(imageFile(lab, 'root.squashfs'), made.project.path('root.squashfs'));
    return made;
  };

  test('a whole stack is destroyed, brought back, recovered, made anew and emptied', async () => {
    const before = await inventory(lab);
    const { project, declare, approve, trash } = withImage();
    const inTeam = { project: '${{ team }}' };
    const exec = (script) => lxc(lab, 'exec', '--project', 'team', 'box', '--', 'sh', '-c', script);
    declare({
      team: {
        kind: 'lxd.project',
        name: 'team',
        config: { 'limits.memory': '1G', 'restricted.containers.lowlevel': 'allow' },
      },
      pool: { kind: 'lxd.pool', name: 'store', driver: 'btrfs', size: '256M' },
      net,
      door: { kind: 'lxd.network_forward', network: '${{ net }}', listen_address: '192.0.2.1' },
      image: { ...image, ...inTeam, public: true },
      data: { ...data, ...inTeam, pool: '${{ pool }}' },
      small: {
        ...{ kind: 'lxd.profile', name: 'small', ...inTeam },
        config: { 'limits.memory': '64M', 'cloud-init.user-data': '#cloud-config\n{}\n' },
        devices: {
          root: { type: 'disk', path: '/', pool: '${{ pool }}' },
          eth0: { type: 'nic', network: '${{ net }}' },
        },
      },
      box: {
        ...{ ...box, ...inTeam, image: '${{ image }}', profiles: ['${{ small }}'], autostart: true, wait_for: 'ip' },
        devices: { data: { type: 'disk', path: '/mnt', source: '${{ data }}' } },
      },
      clean: { kind: 'lxd.snapshot', name: 'clean', instance: '${{ box }}' },
      saved: { kind: 'lxd.snapshot', name: 'saved', volume: '${{ data }}' },
    });
    await project.apply();
    await exec('echo root >/file; echo volume >/mnt/file');
    const [made, identity] = [await inventory(lab), await identityOf(lab, 'box', 'team')];
    const expectBack = async () => {
      expect(await exec('cat /file /mnt/file')).toBe('root\nvolume');
      expect([await inventory(lab), await identityOf(lab, 'box', 'team')]).toEqual([made, identity]);
      expect([await project.actions(), await trash()]).toEqual([[], []]);
      expect(await all(lab, 'images', 'team')).toMatchObject([{ public: true }]);
      await project.ok('plan', '--drift', '--strict', '--detailed-exitcode');
    };
    const everything = ['box', 'clean', 'data', 'image', 'pool', 'saved', 'team'];

    await project.destroy();
    expect(await trash()).toEqual(everything);
    const [kept] = await all(lab, 'instances', 'team');
    expect(kept).toMatchObject({
      name: expect.stringMatching(/^vmctl-trash-box-/),
      status: 'Stopped',
      profiles: [],
      config: {
        'boot.autostart': 'false',
        'user.vmctl.kept': expect.stringMatching(/^Kept by vmctl until .*, was box$/),
      },
    });
    expect(kept.expanded_devices).toEqual({ root: { type: 'disk', path: '/', pool: 'store' } });
    expect(await all(lab, 'images', 'team')).toMatchObject([{ aliases: [], public: false }]);
    expect([await names('profiles', 'team'), (await names('networks')).includes('net0')]).toEqual([['default'], false]);
    await approve('undo');
    await expectBack();

    await project.destroy();
    rmSync(project.path('.vmctl'), { recursive: true });
    await approve('state', 'recover');
    expect(await trash()).toEqual(everything);
    await project.apply('--restore');
    await expectBack();

    await project.destroy();
    await project.apply();
    expect(await exec('ls /file /mnt/file 2>/dev/null | wc -l')).toBe('0');
    expect(await trash()).toEqual(['box', 'clean', 'data', 'saved']);
    await approve('trash', 'empty');
    expect([await inventory(lab), await project.actions()]).toEqual([made, []]);

    await project.destroy();
    await approve('trash', 'empty');
    expect(await inventory(lab)).toEqual(before);
  });

  test('what people added comes back, a secret stays in its place, and what has gone is named', async () => {
    const { project, declare, approve } = undoProject(lab);
    const wan = { type: 'nic', network: '${{ net }}', 'user.key': 'hunter2-hunter2' };
    await declare({ net, box: { ...box, devices: { wan } } }).apply();
    onTestFinished(() => byHand(lab, 'profile delete extra'));
    await byHand(
      lab,
      ...['profile create extra', 'profile add box extra', 'storage volume create default spare'],
      // It sorts before wan, so a server that names the NICs anew would swap the two.
      'config device add box lan nic nictype=p2p',
      'config device add box spare disk pool=default source=spare path=/mnt',
      'config device set box wan ipv4.address=10.41.0.7',
      'config set box user.note=mine',
    );
    const identity = await identityOf(lab);

    await project.destroy();
    expect(await lxc(lab, 'config', 'show', '--expanded', await keptName())).not.toContain('hunter2');
    await approve('undo');
    expect(await identityOf(lab)).toEqual(identity);
    await expect.poll(() => lxc(lab, 'list', '-c4', '-fcsv')).toContain('10.77.0.');

    await project.destroy();
    await byHand(lab, 'storage volume delete default spare');
    const { status, stderr } = await project.run('undo', '--auto-approve');
    expect([status, stderr]).toEqual([0, expect.stringContaining('comes back without the hand-made device "spare"')]);
    const { spare: _, ...devices } = identity.devices;
    expect(await identityOf(lab)).toEqual({ ...identity, devices });
    await byHand(lab, 'profile remove box extra');
  });

  test('a kept instance that somebody starts keeps its cloud-init id, is not generated, and can be restored', async () => {
    const { project, declare, approve } = undoProject(lab);
    await declare({ box, data }).apply();
    const identity = await identityOf(lab);
    await project.destroy();
    const name = await keptName();
    await byHand(lab, `start ${name}`);
    const key = 'volatile.cloud-init.instance-id';
    expect((await query(lab, `instances/${name}`)).config[key]).toBe(identity.config[key]);

    const other = undoProject(lab);
    const generated = await other.declare({}).ok('import', '--generate', 'lxd', '--out', '-');
    expect(generated).toContain('lxdbr0');
    expect(generated).not.toContain('vmctl-trash');

    await other.declare({ box, data }).apply();
    expect(await refusal(project, 'undo', '--auto-approve')).toMatch(/"box" already exists.*another vmctl state/);
    await other.project.write({ resources: {} }).apply();
    await approve('undo');
    expect(await identityOf(lab)).toEqual(identity);
  });

  test('a kept volume that somebody renames back is refused for a restore, and is not recovered as kept', async () => {
    const { project, declare, approve, trash } = undoProject(lab);
    const volumes = () => names('storage-pools/default/volumes/custom');
    await declare({ data }).apply();
    await project.destroy();
    await byHand(lab, `storage volume rename default ${await volumes()} other`);
    expect(await refusal(project, 'plan', '--restore')).toContain('gone from its place in the trash');
    await byHand(lab, 'storage volume rename default other data');
    rmSync(project.path('.vmctl'), { recursive: true });
    await approve('state', 'recover');
    expect([await trash(), await project.statuses()]).toEqual([[], { data: 'ready' }]);
  });

  test('a restore is refused at plan if its address is taken or its network has gone', async () => {
    const { project, declare } = undoProject(lab);
    await byHand(lab, 'network create net1 ipv4.address=10.42.0.1/24 ipv6.address=none');
    await declare({
      box: { ...box, devices: { eth0: { type: 'nic', network: 'net1', 'ipv4.address': '10.42.0.5' } } },
    }).apply();
    await project.destroy();
    await byHand(lab, 'init busybox rival -n net1', 'config device set rival eth0 ipv4.address=10.42.0.5');
    expect(await refusal(project, 'plan', '--restore')).toContain('rival already has this address');
    await byHand(lab, 'delete rival', 'network delete net1');
    expect(await refusal(project, 'plan', '--restore')).toContain('the server has no network "net1"');
  });

  test('a project with limits guards the cloud-init id, which the plan says, and all else comes back', async () => {
    const { project, declare, approve } = undoProject(lab);
    const config = { 'limits.instances': 2, 'features.images': false, 'features.profiles': false };
    await declare({
      team: { kind: 'lxd.project', name: 'team', config },
      box: { ...box, project: '${{ team }}' },
    }).apply();
    const identity = await identityOf(lab, 'box', 'team');
    expect(await project.destroy()).toContain('cloud-init may run again after a restore');
    await approve('undo');
    const newId = { 'volatile.cloud-init.instance-id': expect.any(String) };
    expect(await identityOf(lab, 'box', 'team')).toEqual({ ...identity, config: { ...identity.config, ...newId } });
    expect(await project.actions()).toEqual([]);
    const guarded = { ...box, project: '${{ team }}', config: { 'volatile.eth9.name': 'eth9' } };
    declare({ team: { kind: 'lxd.project', name: 'team', config }, box: guarded });
    expect(await refusal(project, 'apply', '--auto-approve')).toContain('is forbidden');
  });

  test('the plan says that an ephemeral instance is not kept, and a full project names the trash', async () => {
    const { project, declare, trash } = undoProject(lab);
    await declare({ box: { ...box, ephemeral: true } }).apply();
    expect(await declare({}).plan()).toMatchObject([{ action: 'delete', undoable: false }]);
    expect(await project.apply()).toContain('it is ephemeral');
    expect([await trash(), await names('instances')]).toEqual([[], []]);

    const config = { 'limits.instances': 1, 'features.images': false, 'features.profiles': false };
    await declare({
      team: { kind: 'lxd.project', name: 'team', config },
      box: { ...box, project: '${{ team }}' },
    }).apply();
    expect(await refusal(project, 'apply', '--auto-approve', '--replace', 'box')).toContain(
      '"vmctl trash empty" frees',
    );
  });

  test('a kept image shares its content and gives up its alias to a new resource', async () => {
    const { project, declare, approve, trash } = withImage();
    const before = await inventory(lab);
    await declare({ image, box: { ...box, image: '${{ image }}' } }).apply();
    const [made, identity] = [await inventory(lab), await identityOf(lab)];
    await project.apply('--replace', 'image');
    expect(await trash()).toEqual(['box', 'image']);
    await approve('undo');
    expect(await identityOf(lab)).toEqual(identity);
    await approve('trash', 'empty');
    expect([await inventory(lab), await project.actions()]).toEqual([made, []]);
    await project.destroy();
    await approve('trash', 'empty');
    expect(await inventory(lab)).toEqual(before);
  });

  test('an image that only the trash holds is not public', async () => {
    const { project, declare } = withImage();
    await declare({ image, box: { ...box, image: '${{ image }}' } }).apply();
    await project.destroy();
    const published = async () => (await all(lab, 'images')).filter((one) => one.public);
    const before = await published();
    await declare({ other: { ...image, name: 'other', public: true } }).apply();
    expect(await published()).toHaveLength(before.length + 1);
    await declare({}).apply();
    expect(await published()).toEqual(before);
  });

  test('a container also comes back by itself if the new image cannot even start', () =>
    expectBackFromDeadImage(lab, /Failed to exec "\/sbin\/init"/));

  test('what init writes can be applied, destroyed and applied again', async () => {
    const { project, trash } = undoProject(lab);
    await project.ok('init', '--image', imageFile(lab, 'root.squashfs'));
    await project.apply();
    await project.destroy();
    await project.apply();
    expect([await project.actions(), await trash()]).toEqual([[], ['vm']]);
  });

  describe('snapshots', () => {
    const clean = { kind: 'lxd.snapshot', name: 'clean', instance: '${{ box }}' };

    test('a declared one is safe from "vmctl snapshot delete", and is kept when it is dropped or replaced', async () => {
      const { project, declare, approve, trash } = undoProject(lab);
      const date = async () => (await query(lab, 'instances/box/snapshots/clean')).created_at;
      await declare({ box, clean }).apply();
      const taken = await date();
      expect(await refusal(project, 'snapshot', 'delete', 'clean', '--auto-approve')).toContain(
        'is the resource clean',
      );

      await project.apply('--replace', 'clean');
      expect(await date()).not.toBe(taken);
      await approve('snapshot', 'revert', 'clean');
      await approve('undo');
      expect(await date()).toBe(taken);

      await declare({ box }).apply();
      expect([await trash(), await project.ok('snapshot', 'list', '--json')]).toEqual([['clean', 'clean'], '[]\n']);
      await project.ok('plan', '--drift', '--strict', '--detailed-exitcode');
      await approve('trash', 'empty');
      expect((await inventory(lab)).filter((line) => line.includes(' box'))).toEqual(['default: instance box']);
    });

    test('after a revert the plan shows what differs, and a device that has gone is refused beforehand', async () => {
      const { project, declare, approve } = undoProject(lab);
      const eth1 = { type: 'nic', network: '${{ net }}' };
      await declare({
        net,
        box: { ...box, memory: '64M', config: { 'limits.kernel.nofile': 777 }, devices: { eth1 } },
      }).apply();
      await inside(lab, 'box', 'echo old >/file');
      const identity = await identityOf(lab);
      await project.ok('snapshot', 'create', 'first');
      await inside(lab, 'box', 'echo new >/file');
      await declare({ box: { ...box, memory: '96M' } }).apply();
      expect(await refusal(project, 'snapshot', 'revert', 'first', '--auto-approve')).toContain(
        '"net0", which has gone',
      );
      expect(await inside(lab, 'box', 'cat /file')).toBe('new');

      await declare({ net, box: { ...box, memory: '96M' } }).apply();
      await approve('snapshot', 'revert', 'first');
      expect(await identityOf(lab)).toEqual(identity);
      await project.ok('restart', 'box');
      const reason = expect.stringContaining('brought back limits.kernel.nofile, devices.eth1');
      expect(await project.plan()).toMatchObject([
        { address: 'box', impact: 'restart', reason, fields: [{ path: 'memory' }] },
      ]);
      await project.apply();
      expect((await identityOf(lab)).devices).toEqual({});
      expect(await inside(lab, 'box', 'cat /proc/1/limits')).not.toMatch(/open files +777/);
      await project.destroy();
      await approve('undo');
      expect([await inside(lab, 'box', 'cat /file'), await project.actions()]).toEqual(['old', []]);
      expect(await names('instances/box/snapshots')).toEqual(['first']);
    });

    test('an ephemeral instance is not reverted, since the stop would delete it', async () => {
      const { project, declare } = undoProject(lab);
      await declare({ box: { ...box, ephemeral: true } }).apply();
      await project.ok('snapshot', 'create', 'first');
      expect(await refusal(project, 'snapshot', 'revert', 'first', '--auto-approve')).toContain('it is ephemeral');
      expect(await lxc(lab, 'list', '-cs', '-fcsv')).toBe('RUNNING');
    });
  });
});
