import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { all, imageFile, inside, inventory, lxc, query } from '../../../../fixtures/labs/lxd/witness.ts';
import { run } from '../../../../fixtures/process.ts';
import { describeWithLab } from '../../../support/lab.ts';
import { box, byHand, labProject, pidOf, refusal } from '../support.ts';
import {
  attached,
  costs,
  data,
  expectBoth,
  kept,
  lasting,
  rootIn,
  settle,
  snapshots,
  team,
  writeBoth,
} from './support.ts';

const fast = { kind: 'lxd.pool', name: 'fast' };

await describeWithLab('lxd', 'keep_data on one real LXD', (lab) => {
  const strictDrift = async (project) => (await project.run('plan', '--drift', '--strict')).stdout;

  test('without the flag a rename replaces, and the plan names the flag; another root pool is refused', async () => {
    const project = labProject(lab).write({ resources: { fast, box } });
    await project.apply();
    project.write({ resources: { fast, box: { ...box, name: 'crate' } } });
    expect(await costs(project)).toEqual(['replace box data-loss']);
    expect(await project.ok('plan')).toContain('keep_data');
    project.write({ resources: { fast, box: { ...box, devices: rootIn('fast') } } });
    expect(await refusal(project, 'plan')).toContain('Set lifecycle.keep_data to move the disk');
    project.write({ resources: { fast, box: { ...kept, image: 'images:busybox/1' } } });
    expect(await refusal(project, 'plan')).toContain('--replace');
  });

  test('two instances swap names, and so do their volumes, with their snapshots', async () => {
    const declare = (one, two) => ({
      resources: {
        data: { ...data, name: `${one}-data` },
        more: { ...data, name: `${two}-data` },
        box: { ...kept, name: one, autostart: true, devices: attached },
        other: { ...kept, name: two, ephemeral: true, devices: { data: { ...attached.data, source: '${{ more }}' } } },
        ...snapshots,
      },
      outputs: { id: '${{ data.id }}' },
    });
    const project = labProject(lab).write(declare('a', 'b'));
    await project.apply();
    await Promise.all([writeBoth(lab, 'a'), writeBoth(lab, 'b')]);
    const before = [await lasting(lab, 'a'), await lasting(lab, 'b')];

    project.write(declare('b', 'a'));
    expect(await costs(project)).toEqual(['box', 'data', 'more', 'other'].map((one) => `update ${one} restart`));
    expect(await project.ok('plan')).toContain('cloud-init does not run again');
    await settle(project);
    expect([await lasting(lab, 'b'), await lasting(lab, 'a')]).toEqual(before);
    await expectBoth(lab, 'b', 'a');
    await expectBoth(lab, 'a', 'b');
    expect(await query(lab, 'instances/a')).toMatchObject({ ephemeral: true });
    expect(await project.outputs()).toEqual({ id: 'default/b-data' });
    expect(await inventory(lab)).toEqual(
      expect.arrayContaining(['default: snapshot b/clean', 'default: volume default/b-data/saved']),
    );
  });

  test('a root disk and a volume go to another pool and back, and the pool can go in the same apply', async () => {
    const home = { data, box: { ...kept, devices: attached }, ...snapshots };
    const outputs = { pool: '${{ box.pool }}' };
    const project = labProject(lab).write({ resources: home, outputs });
    await project.apply();
    await writeBoth(lab);
    await byHand(lab, 'snapshot box mine', 'config set box user.note=mine');
    const [before, listing] = [await lasting(lab), await inventory(lab)];

    const away = {
      data: { ...data, pool: '${{ fast }}' },
      box: { ...kept, devices: { ...attached, ...rootIn('fast') } },
    };
    await settle(project.write({ resources: { ...home, fast: { ...fast, driver: 'btrfs' }, ...away }, outputs }));
    expect(await project.outputs()).toEqual({ pool: 'fast' });
    expect((await all(lab, 'storage-pools/fast/volumes')).map(({ name }) => name)).toEqual(
      expect.arrayContaining(['box', 'box/clean', 'box/mine', 'data', 'data/saved']),
    );
    await expectBoth(lab);
    expect(await lasting(lab)).toEqual(before);

    await settle(project.write({ resources: home, outputs }));
    await expectBoth(lab);
    expect(await inventory(lab)).toEqual(listing);
    expect(await query(lab, 'instances/box')).toMatchObject({ config: { 'user.note': 'mine' } });
    expect(Object.keys((await query(lab, 'instances/box')).devices)).toEqual(['data']);
  });

  test('an instance and its volume go to another project and back', async () => {
    const declare = (where) => ({
      resources: { team, data: { ...data, ...where }, box: { ...kept, devices: attached, ...where }, ...snapshots },
    });
    const project = labProject(lab).write(declare({}));
    await project.apply();
    await writeBoth(lab);
    const [before, listing] = [await lasting(lab), await inventory(lab)];

    const { resources } = declare({ project: '${{ team }}' });
    project.write({ resources: { ...resources, box: declare({}).resources.box } });
    expect(await refusal(project, 'plan')).toContain('the instance box has it, and would lose it');

    await settle(project.write({ resources }));
    expect(await lasting(lab, 'box', 'team')).toEqual(before);
    expect(await lxc(lab, 'exec', '--project', 'team', 'box', 'cat', '/marker', '/mnt/marker')).toBe(
      'root-box\nvolume-box',
    );
    expect(await strictDrift(project)).not.toContain('root');
    await settle(project.write(declare({})));
    await expectBoth(lab);
    expect(await inventory(lab)).toEqual(listing);
  });

  test('a move is refused at plan for a backup, a full pool, or a user that the plan does not stop', async () => {
    const tiny = { kind: 'lxd.pool', name: 'tiny', driver: 'btrfs', size: '200MiB' };
    const disk = { ...data, name: 'disk', content_type: 'block', size: '1GiB' };
    const resources = { tiny, disk, data, box: kept };
    const project = labProject(lab).write({ resources });
    await project.apply();
    onTestFinished(() => byHand(lab, 'delete --force theirs'));
    await byHand(lab, 'launch busybox theirs', 'storage volume attach default data theirs /mnt');
    await byHand(lab, 'query --wait -X POST -d {"name":"monday"} /1.0/instances/box/backups');
    const edits = {
      disk: { ...disk, pool: 'tiny' },
      data: { ...data, name: 'new' },
      box: { ...kept, devices: rootIn('tiny') },
    };
    const errors = await refusal(project.write({ resources: { ...resources, ...edits } }), 'plan');
    expect(errors).toMatch(/the pool "tiny" has .* free, but the move takes 1(\.0)? ?GiB/);
    expect(errors).toContain('the instance theirs is using it');
    expect(errors).toContain('its backup "monday" cannot move with it');
  });

  test('if the server refuses a move, the instance runs on as it was', async () => {
    const project = labProject(lab).write({ resources: { box: { ...kept, autostart: true } } });
    await project.apply();
    const before = await lasting(lab);
    await project
      .write({ resources: { box: { ...kept, autostart: true, name: 'taken' } } })
      .ok('plan', '--out', 'saved');
    onTestFinished(() => byHand(lab, 'delete taken'));
    await byHand(lab, 'init busybox taken');
    expect(await refusal(project, 'apply', 'saved')).toContain('taken');
    expect(await query(lab, 'instances/box')).toMatchObject({ status: 'Running' });
    expect(await lasting(lab)).toEqual(before);
  });

  test('a move that a killed run has left going is waited for, and then taken back', async () => {
    const slow = { ...fast, config: { 'rsync.bwlimit': '4096' } };
    const home = {
      fast: slow,
      data: { ...data, pool: 'fast' },
      box: { ...kept, devices: { ...attached, ...rootIn('fast') } },
    };
    const project = labProject(lab).write({ resources: home });
    await project.apply();
    await writeBoth(lab);
    await inside(lab, 'box', 'head -c 24m /dev/urandom | tee /blob >/mnt/blob');
    const [before, listing] = [await lasting(lab), await inventory(lab)];
    const isRunning = async (description) =>
      ((await query(lab, 'operations?recursion=1')).running ?? []).some((one) => one.description === description);
    const edits = [
      ['Moving storage volume', { data: { ...data, pool: 'default' } }],
      ['Migrating instance', { box: { ...kept, devices: { ...attached, ...rootIn('default') } } }],
    ];
    for (const [description, edit] of edits) {
      const run = project.write({ resources: { ...home, ...edit } }).start('apply', '--auto-approve');
      await vi.waitUntil(() => isRunning(description), 60_000);
      run.child.kill('SIGKILL');
      await run.finished;
      expect(await isRunning(description)).toBe(true);
      await settle(project.write({ resources: home }));
      await expectBoth(lab);
      expect([await lasting(lab), await inventory(lab)]).toEqual([before, listing]);
      expect(await query(lab, 'instances/box')).toMatchObject({
        devices: { root: { pool: 'fast' }, data: { pool: 'fast' } },
      });
    }
  });

  test('if the server has left two halves of its own move, the plan deletes neither', async () => {
    const project = labProject(lab).write({ resources: { box: kept } });
    await project.apply();
    const id = (await lasting(lab))['volatile.uuid'];
    await byHand(lab, 'stop box', 'config set box user.vmctl.moving={"id":"box"}');
    await byHand(lab, `copy box lxd-move-of-${id}`, `config set lxd-move-of-${id} volatile.uuid=${id}`);
    expect(await refusal(project, 'plan')).toMatch(/did not finish moving it, and has both .*lxd-move-of-/);
    await byHand(lab, `delete lxd-move-of-${id}`);
    await settle(project);
    expect(await query(lab, 'instances/box')).toMatchObject({ status: 'Running' });
  });

  /** An image whose templates write a NoCloud seed at a create or a copy, as the cloud variants of `images:` do. */
  async function seededImage(project) {
    const source = project.path('image');
    await run('cp', ['-a', imageFile(lab, 'src'), source]);
    mkdirSync(`${source}/templates`);
    writeFileSync(
      `${source}/templates/meta`,
      'instance-id: {{ container.name }}\n{{ config_get("user.meta-data", "") }}',
    );
    writeFileSync(`${source}/templates/user`, '{{ config_get("cloud-init.user-data", "") }}');
    const template = (name) => `  /root/${name}-data: {when: [create, copy], template: ${name}}\n`;
    appendFileSync(`${source}/metadata.yaml`, `templates:\n${template('meta')}${template('user')}`);
    await run('tar', ['-C', source, '-czf', project.path('seeded.tar.gz'), '.']);
    return { kind: 'lxd.image', source: 'seeded.tar.gz' };
  }

  test('new cloud_init reaches the guest with a new id each time, and keeps the host keys', async () => {
    const project = labProject(lab);
    const image = await seededImage(project);
    const declare = (cloud_init) =>
      project.write({ resources: { image, box: { ...kept, image: '${{ image }}', cloud_init } } });
    const seed = async () => ({
      id: await inside(lab, 'box', 'grep instance-id /root/meta-data | tail -1'),
      user: await inside(lab, 'box', 'cat /root/user-data'),
    });
    await declare({ user: 'ann' }).apply();
    await inside(lab, 'box', 'echo mine >/marker');
    const ids = [(await seed()).id];
    for (const user of ['bob', 'ann', 'bob']) {
      expect(await costs(declare({ user }))).toEqual(['update box restart']);
      expect(await project.ok('plan')).toContain('its SSH host keys stay');
      await settle(project);
      const now = await seed();
      expect(now.user).toBe(`#cloud-config\nssh_deletekeys: false\nuser:\n  name: ${user}`);
      expect(ids).not.toContain(now.id);
      ids.push(now.id);
    }
    expect(await strictDrift(project)).not.toContain('meta-data');

    await settle(declare(undefined));
    const { config } = await query(lab, 'instances/box');
    expect(config).not.toHaveProperty(['cloud-init.user-data']);
    expect(config['user.meta-data']).toContain(ids.at(-1));
    expect((await seed()).id).toBe(ids.at(-1));
    expect(await inside(lab, 'box', 'cat /marker')).toBe('mine');
  });

  test('a reseed keeps the user data of a profile, where the manifest has none', async () => {
    const base = {
      kind: 'lxd.profile',
      name: 'base',
      config: { 'cloud-init.user-data': '#cloud-config\ntimezone: UTC\n' },
    };
    const declare = (cloud_init) => ({
      resources: { base, box: { ...kept, profiles: ['default', 'base'], cloud_init } },
    });
    const project = labProject(lab).write(declare(undefined));
    await project.apply();
    await settle(project.write(declare({ network_config: { version: 2 } })));
    const { config } = await query(lab, 'instances/box');
    expect(config['cloud-init.user-data']).toMatch(/timezone: UTC.*ssh_deletekeys: false/s);
    expect(config['cloud-init.network-config']).toContain('version: 2');
  });

  test("a rename keeps cloud-init's id in a project that forbids setting it", async () => {
    const limited = { ...team, config: { ...team.config, 'limits.instances': 5 } };
    const declare = (name) => ({ resources: { team: limited, box: { ...kept, name, project: '${{ team }}' } } });
    const project = labProject(lab).write(declare('box'));
    await project.apply();
    const id = (await lasting(lab, 'box', 'team'))['volatile.cloud-init.instance-id'];
    await settle(project.write(declare('crate')));
    expect((await query(lab, 'instances/crate?project=team')).config['user.meta-data']).toBe(`instance-id: ${id}\n`);
  });

  test("a rename keeps cloud-init's id although the same apply has settings that renew it", async () => {
    const config = { 'user.meta-data': 'rack: 7' };
    const project = labProject(lab).write({ resources: { box: { ...kept, autostart: true, config } } });
    await project.apply();
    const before = await lasting(lab);
    const devices = { eth1: { type: 'nic', nictype: 'p2p', name: 'eth1' } };
    const more = { ...config, 'cloud-init.user-data': '#cloud-config' };
    await settle(
      project.write({ resources: { box: { ...kept, name: 'crate', autostart: false, config: more, devices } } }),
    );
    expect(await lasting(lab, 'crate')).toMatchObject({ ...before, 'boot.autostart': 'false' });
    expect(await query(lab, 'instances/crate')).toMatchObject({ config: more, devices });
  });

  test('a stopped instance is renamed and moved without being started, and keeps its pending templates', async () => {
    const declare = (more) => ({ resources: { fast, box: { ...kept, running: false, ...more } } });
    const project = labProject(lab).write(declare({}));
    await project.apply();
    const before = await lasting(lab);
    expect(before['volatile.apply_template']).toBe('create');
    expect(await costs(project.write(declare({ name: 'crate', devices: rootIn('fast') })))).toEqual([
      'update box live',
    ]);
    await settle(project);
    expect(await lasting(lab, 'crate')).toEqual(before);
    expect(await pidOf(lab, 'crate')).toBeLessThan(1);
  });
});
