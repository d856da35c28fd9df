import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { all, inside, inventory, lxc, query } from '../../../../fixtures/labs/lxd/witness.ts';
import { describeWithLabs } from '../../../support/lab.ts';
import { byHand, labProject, refusal, undoProject } from '../support.ts';
import {
  attached,
  costs,
  data,
  expectBoth,
  kept,
  lasting,
  lifecycle,
  settle,
  snapshots,
  writeBoth,
} from './support.ts';

await describeWithLabs(['lxd', 'lxd'], 'moves between two real LXD servers', (one, two) => {
  /** The second server is reached over HTTPS. Neither can reach the other. */
  const on = (provider, resources, more = {}) => ({
    providers: {
      one: { driver: 'lxd', socket: one.env.LXD_SOCKET },
      two: {
        driver: 'lxd',
        url: two.env.LAB_LXD_URL,
        server_certificate: `${two.env.LXD_DIR}/server.crt`,
        client_certificate: `${two.env.LXD_CONF}/client.crt`,
        client_key: `${two.env.LXD_CONF}/client.key`,
      },
      team: { driver: 'lxd', socket: one.env.LXD_SOCKET, project: 'team' },
    },
    resources: Object.fromEntries(Object.entries(resources).map(([name, fields]) => [name, { ...fields, provider }])),
    ...more,
  });
  const simple = { data, box: { ...kept, autostart: true, devices: attached } };

  test('a stack moves with its snapshots, network, forward and profile, and with what was added by hand', async () => {
    const resources = {
      store: { kind: 'lxd.pool', name: 'store', driver: 'btrfs' },
      net: { kind: 'lxd.network', name: 'net0', config: { 'ipv4.address': '10.41.0.1/24', 'ipv6.address': 'none' } },
      image: { kind: 'lxd.image', name: 'base', source: `${one.directory}/image/root.squashfs` },
      small: {
        kind: 'lxd.profile',
        name: 'small',
        devices: {
          root: { type: 'disk', path: '/', pool: '${{ store }}' },
          eth0: { type: 'nic', network: '${{ net }}' },
        },
      },
      data,
      box: {
        ...kept,
        image: '${{ image }}',
        profiles: ['${{ small }}'],
        devices: attached,
        wait_for: { ip: { interface: 'eth0' } },
        timeouts: { ready: '30s' },
      },
      web: {
        kind: 'lxd.network_forward',
        network: '${{ net }}',
        listen_address: '192.0.2.1',
        config: { target_address: '${{ box.ip }}' },
      },
      ...snapshots,
    };
    const empty = [await inventory(one), await inventory(two)];
    const project = labProject(one).write(on('one', resources));
    await project.apply();
    await writeBoth(one);
    await byHand(
      one,
      'snapshot box mine',
      'config set box user.note=mine',
      'config device add box eth1 nic network=lxdbr0',
    );
    const [before, listing] = [await lasting(one), await inventory(one)];

    for (const [name, to, from] of [
      ['two', two, one],
      ['one', one, two],
    ]) {
      project.write(on(name, resources));
      expect(await costs(project)).toContain('update box restart');
      await settle(project);
      await expectBoth(to);
      expect(await lasting(to)).toEqual(before);
      const { config, state } = await query(to, 'instances/box?recursion=1');
      expect(config['user.note']).toBe('mine');
      const { target_address } = (await query(to, 'networks/net0/forwards/192.0.2.1')).config;
      expect(state.network.eth0.addresses.map(({ address }) => address)).toContain(target_address);
      const withoutImages = (lines) => lines.filter((line) => !line.endsWith('busybox'));
      expect(withoutImages(await inventory(to))).toEqual(withoutImages(listing));
      expect(await inventory(from)).toEqual(empty[from === one ? 0 : 1]);
    }
    await byHand(one, 'restore box mine');
    expect(await inside(one, 'box', 'cat /marker')).toBe('root-box');
  });

  test('a move can also rename, reseed and change the pool, and a block volume moves by itself', async () => {
    const disk = { ...data, name: 'disk', content_type: 'block', size: '8MiB' };
    const project = labProject(one).write(on('one', { ...simple, disk }));
    await project.apply();
    await writeBoth(one);
    const image = (lab, name) => `${lab.env.LXD_DIR}/storage-pools/default/custom/default_${name}/root.img`;
    const bytes = randomBytes(8 << 20);
    writeFileSync(image(one, 'disk'), bytes);
    const fast = { kind: 'lxd.pool', name: 'fast' };
    const root = { type: 'disk', path: '/', pool: 'fast' };
    const box = { ...simple.box, name: 'crate', cloud_init: { user: 'ann' }, devices: { ...attached, root } };
    await settle(project.write(on('two', { fast, data: { ...data, name: 'new', pool: 'fast' }, box, disk })));
    await expectBoth(two, 'crate', 'box');
    expect(await query(two, 'instances/crate')).toMatchObject({
      devices: { root, data: { pool: 'fast', source: 'new' } },
      config: { 'boot.autostart': 'true', 'cloud-init.user-data': expect.stringContaining('ann') },
    });
    expect(readFileSync(image(two, 'disk')).equals(bytes)).toBe(true);
    expect(await all(one, 'instances')).toEqual([]);
  });

  test('what cannot go along is refused at plan, by name', async () => {
    const project = labProject(one).write(on('one', simple));
    onTestFinished(() =>
      byHand(one, 'delete --force box', 'profile delete mine', 'storage volume delete default theirs'),
    );
    await project.apply();
    await byHand(
      one,
      ...['profile create mine', 'profile add box mine', 'snapshot box old'],
      ...['storage volume create default theirs', 'storage volume attach default theirs box /tmp'],
      'query --wait -X POST -d {"name":"monday"} /1.0/instances/box/backups',
    );
    const lan = { type: 'nic', nictype: 'bridged', parent: 'missing0' };
    const errors = await refusal(
      project.write(on('two', { data, box: { ...kept, devices: { ...attached, lan } } })),
      'plan',
    );
    expect(errors).toMatch(/error: .*the host has no interface "missing0"/);
    expect(errors).toContain('its backup "monday" cannot move with it');
    expect(errors).toMatch(/its device "theirs" was added by hand.*no volume "theirs"/);
    expect(errors).toContain('it has the profile "mine"');
    expect(errors).toContain('its snapshot "old" has the profile "mine"');
  });

  test('if the target refuses the copy, the source runs again and nothing is left there', async () => {
    const project = labProject(one).write(on('one', simple));
    await project.apply();
    await writeBoth(one);
    const [before, empty] = [await lasting(one), await inventory(two)];
    const folder = { type: 'disk', path: '/tmp', source: '/no/such/folder' };
    project.write(on('two', { data, box: { ...simple.box, devices: { ...attached, folder } } }));
    expect(await refusal(project, 'apply', '--auto-approve')).toContain('/no/such/folder');
    await expectBoth(one);
    expect(await lasting(one)).toEqual(before);
    expect(await inventory(two)).toEqual(empty);
    await settle(project.write(on('one', simple)));
  });

  test('with undo on, the source is kept without autostart, and an undo brings back the newest data', async () => {
    const { project, approve, trash } = undoProject(one);
    const resources = { ...simple, ...snapshots };
    const declare = (provider) => project.write(on(provider, resources, { undo: { keep: '7d' } }));
    await declare('one').apply();
    await writeBoth(one);
    const before = await lasting(one);
    await settle(declare('two'));
    expect(await trash()).toEqual(expect.arrayContaining(['box', 'data']));
    expect(await all(one, 'instances')).toMatchObject([{ status: 'Stopped', config: { 'boot.autostart': 'false' } }]);
    await writeBoth(two, 'box', 'newer');
    await approve('undo');
    await expectBoth(one, 'box', 'newer');
    expect(await lasting(one)).toEqual(before);
    expect(await declare('one').actions()).toEqual([]);
  });

  test('a captured image moves after its builder has gone, and so does a split one', async () => {
    const golden = { kind: 'lxd.image', name: 'golden', lifecycle };
    const split = { kind: 'lxd.image', name: 'split', source: `${one.directory}/image/root.squashfs`, lifecycle };
    const builder = {
      kind: 'lxd.instance',
      name: 'builder',
      image: 'busybox',
      provision: [{ run: 'echo built >/marker' }],
    };
    const empty = await inventory(one);
    const project = labProject(one).write(
      on('one', { builder, split, golden: { ...golden, from_machine: '${{ builder }}' } }),
    );
    await project.apply();
    await project.write(on('one', { split, golden })).apply();
    const listing = (await inventory(one)).filter((line) => !empty.includes(line));
    expect(listing).toHaveLength(2);
    await settle(project.write(on('two', { split, golden, box: { ...kept, image: '${{ golden }}' } })));
    expect(await inside(two, 'box', 'cat /marker')).toBe('built');
    expect(await inventory(two)).toEqual(expect.arrayContaining(listing));
    expect(await inventory(one)).toEqual(empty);
  });

  /** Its volume takes some seconds to send. */
  async function slowMove() {
    const store = { kind: 'lxd.pool', name: 'store', config: { 'rsync.bwlimit': '4096', 'rsync.compression': false } };
    const resources = { ...simple, store, data: { ...data, pool: '${{ store }}' } };
    const project = labProject(one).write(on('one', resources));
    await project.apply();
    await inside(one, 'box', 'head -c 24m /dev/urandom >/mnt/blob');
    const digest = await inside(one, 'box', 'sha256sum /mnt/blob');
    const expectOn = async (lab, other) => {
      expect(await inside(lab, 'box', 'sha256sum /mnt/blob')).toBe(digest);
      expect((await inventory(other)).filter((line) => /instance|volume/.test(line))).toEqual([]);
    };
    return { project, resources, expectOn };
  }

  test('a kill or a Ctrl-C in the middle of the stream leaves the source whole', async () => {
    const { project, resources, expectOn } = await slowMove();
    for (const [signal, provider, lab, other] of [
      ['SIGINT', 'one', one, two],
      ['SIGKILL', 'two', two, one],
    ]) {
      const run = project.write(on('two', resources)).start('apply', '--auto-approve');
      await vi.waitUntil(
        async () => (await all(two, 'storage-pools/store/volumes').catch(() => [])).length > 0,
        60_000,
      );
      run.child.kill(signal);
      expect((await run.finished).status).not.toBe(0);
      expect(await all(two, 'instances')).toEqual([]);
      await settle(project.write(on(provider, resources)));
      await expectOn(lab, other);
    }
  });

  test('a provider for another project of the same server is a move too, but not into one with limits', async () => {
    onTestFinished(() => byHand(one, 'project delete team'));
    await byHand(one, 'project create team -c features.profiles=false -c features.images=false -c limits.instances=3');
    const resources = { ...simple, ...snapshots };
    const project = labProject(one).write(on('one', resources));
    await project.apply();
    await writeBoth(one);
    const before = await lasting(one);
    expect(await refusal(project.write(on('team', resources)), 'plan')).toContain(
      'restricted.containers.lowlevel: allow',
    );
    await byHand(one, 'project set team restricted.containers.lowlevel=allow');
    await settle(project);
    expect(await lasting(one, 'box', 'team')).toEqual(before);
    expect(await lxc(one, 'exec', '--project', 'team', 'box', 'cat', '/mnt/marker')).toBe('volume-box');
    expect(await all(one, 'instances')).toEqual([]);
  });
});
