import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { all, imageFile, inside, inventory, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { SLOTS_PER_POOL } from '../../../src/drivers/lxd/kinds/shared/locks.ts';
import { describeWithLab } from '../../support/lab.ts';
import { box, labProject, pidOf, tappedProject } from './support.ts';

await describeWithLab('lxd', 'what has gone wrong with other tools, on real LXD', (lab) => {
  test('failed-start is tainted, and the corrected run needs no manual step', async () => {
    const project = labProject(lab).copyExample('failed-start');
    const { status, stderr } = await project.run('apply', '--auto-approve');
    expect(status).toBe(1);
    expect(stderr).toMatch(/warning: .*the host has no interface "missing0"/);
    expect(stderr).toContain('Parent device "missing0" doesn\'t exist');
    expect(await project.statuses()).toEqual({ box: 'tainted' });
    expect(await lxc(lab, 'list', '-cns', '-fcsv')).toBe('box,STOPPED');

    await project.apply('--var', 'bridge=lxdbr0');
    const { ip } = await project.outputs();
    expect(await lxc(lab, 'list', '-cns4', '-fcsv')).toBe(`box,RUNNING,${ip} (eth0)`);
    expect(await project.actions('--var', 'bridge=lxdbr0')).toEqual([]);
  });

  test('a failed start quotes the log', async () => {
    const config = { 'raw.lxc': 'lxc.hook.pre-start=/bin/false' };
    const { stderr } = await labProject(lab)
      .write({ resources: { box: { ...box, config } } })
      .run('apply', '--auto-approve');
    expect(stderr).toMatch(/forkstart[\s\S]*Its log says:[\s\S]*lxc\.hook\.pre-start/);
  });

  test('an IPv6-only network gives a global address', async () => {
    const project = labProject(lab).write({
      resources: {
        six: { kind: 'lxd.network', name: 'six', config: { 'ipv4.address': 'none', 'ipv6.address': 'fd42:6::1/64' } },
        box: { ...box, devices: { eth0: { type: 'nic', network: '${{ six }}' } }, wait_for: 'ip' },
      },
      outputs: { ip: '${{ box.ip }}' },
    });
    await project.apply();
    const { ip } = await project.outputs();
    expect(ip).toMatch(/^fd42:6::/);
    expect(await lxc(lab, 'list', '-c6', '-fcsv')).toContain(ip);
  });

  test('cloud-init that ends done, degraded, in error or never gives four bounded results', async () => {
    // The test image has no cloud-init, so a script gives its answers.
    const guest = (name, answer, exit) => ({
      ...box,
      name,
      files: [{ path: '/bin/cloud-init', mode: '0755', content: `#!/bin/sh\nprintf '${answer}\\n'\nexit ${exit}\n` }],
      wait_for: 'cloud_init',
    });
    const project = labProject(lab).write({
      resources: {
        done: guest('done', 'status: done', 0),
        degraded: guest('degraded', 'status: done\\nextended_status: degraded done\\nDEPRECATED: old key', 2),
        broken: guest('broken', 'status: error\\nerrors: runcmd failed', 1),
        never: { ...guest('never', 'status: running', 0), timeouts: { ready: '5s' } },
      },
    });
    const { stderr } = await project.run('apply', '--auto-approve');
    expect(await project.statuses()).toEqual({ done: 'ready', degraded: 'ready', broken: 'unready', never: 'unready' });
    expect(stderr).toMatch(/degraded on degraded:[\s\S]*old key/);
    expect(stderr).toMatch(/broken: .*ended with an error:[\s\S]*runcmd failed/);
    expect(stderr).toMatch(/never: .*timed out after 5s, waiting for cloud-init/);
  });

  test('a redundant device key causes one create in three applies', async () => {
    const { tap, project } = tappedProject(lab);
    const eth0 = { type: 'nic', network: 'lxdbr0', nictype: 'bridged', parent: 'lxdbr0', mtu: '' };
    project.write({ resources: { box: { ...box, devices: { eth0 }, config: { 'user.empty': '' } } } });
    for (let round = 0; round < 3; round++) await project.apply();
    expect(tap.calls.filter((call) => !call.startsWith('GET'))).toEqual([
      'POST /1.0/instances?project=default',
      'PUT /1.0/instances/box/state?project=default',
    ]);
  });

  test('a hand-made instance is imported with no replacement and no restart', async () => {
    await lxc(lab, 'launch', 'busybox', 'box', '-c', 'user.theirs=kept');
    const pid = await pidOf(lab);
    const project = labProject(lab).write({ resources: { box: { ...box, image: 'images:busybox/1', import: 'box' } } });
    expect(await project.actions()).toEqual(['import box']);
    await project.apply();
    expect(await project.actions()).toEqual([]);
    expect((await query(lab, 'instances/box')).config).toMatchObject({
      'user.theirs': 'kept',
      'user.vmctl': expect.any(String),
    });
    expect(await pidOf(lab)).toBe(pid);
  });

  test('of twenty containers three fail, the next apply touches only those, and an empty plan costs three calls', async () => {
    const { tap, project } = tappedProject(lab);
    const declare = (bridge) => {
      const eth0 = { type: 'nic', nictype: 'bridged', parent: `\${{ index % 7 == 0 ? "${bridge}" : "lxdbr0" }}` };
      return project.write({ resources: { box: { ...box, count: 20, name: 'box-${{ index }}', devices: { eth0 } } } });
    };
    const pids = async () =>
      Object.fromEntries((await all(lab, 'instances', 'default', 2)).map(({ name, state }) => [name, state.pid]));
    const { stdout } = await declare('missing0').run('apply', '--auto-approve', '--json', '--parallelism', '20');
    expect(stdout).toContain('missing0');
    const tainted = (await project.list()).filter(({ status }) => status === 'tainted');
    expect(tainted.map(({ address }) => address).sort()).toEqual(['box[0]', 'box[14]', 'box[7]']);
    expect(tap.mostWaiting).toBeGreaterThan(1);
    expect(tap.mostWaiting).toBeLessThanOrEqual(SLOTS_PER_POOL);
    const running = Object.entries(await pids()).filter(([, pid]) => pid > 0);
    expect(running).toHaveLength(17);

    await declare('lxdbr0').apply();
    const after = await pids();
    expect(Object.values(after).filter((pid) => pid > 0)).toHaveLength(20);
    expect(after).toMatchObject(Object.fromEntries(running));

    tap.calls.length = 0;
    expect(await project.actions()).toEqual([]);
    expect(tap.calls).toEqual([
      'GET /1.0',
      'GET /1.0/instances?project=default&recursion=2',
      'GET /1.0/profiles?project=default&recursion=1',
    ]);
  });

  test.each([
    { way: 'pulled', fields: () => ({ remote: 'images:busybox/1' }) },
    { way: 'uploaded', fields: () => ({ source: imageFile(lab, 'root.squashfs') }) },
  ])('seven modules share one $way image, which goes with the last of them', async ({ way, fields }) => {
    const before = await inventory(lab);
    const { tap, project } = tappedProject(lab);
    project.write({ resources: { base: { kind: 'lxd.image', ...fields() } } }, 'user/vmctl.yaml');
    const declare = (count) => project.write({ resources: { user: { kind: 'module', source: './user', count } } });
    const downloads = () => readFileSync(join(lab.directory, 'stream.log'), 'utf8').split('FILE:root.squashfs').length;
    const earlier = downloads();
    await declare(7).apply();
    const uploads = tap.calls.filter((call) => call.startsWith('POST /1.0/images')).length;
    expect(way === 'pulled' ? downloads() - earlier : uploads).toBe(1);
    expect(await project.actions()).toEqual([]);
    await declare(6).apply();
    expect(await inventory(lab)).toHaveLength(before.length + 1);
    await project.destroy();
    expect(await inventory(lab)).toEqual(before);
  });

  test('an image that was there first is shared, and left as it was found', async () => {
    const path = `images/${(await all(lab, 'images'))[0]?.fingerprint}`;
    const { properties, aliases } = await query(lab, path);
    const base = { kind: 'lxd.image', name: 'mine', source: imageFile(lab, 'unified.tar.gz') };
    const project = labProject(lab).write({ resources: { base, box: { ...box, image: 'mine' } } });
    await project.apply();
    expect(await inside(lab, 'box', 'hostname')).toBe('box');
    await project.destroy();
    const after = await query(lab, path);
    expect([after.properties, after.aliases]).toEqual([properties, aliases]);
  });
});
