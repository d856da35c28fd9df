import { expect, onTestFinished, test, vi } from 'vitest';
import { all, inside, lxc, query } from '../../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab } from '../../../support/lab.ts';
import { box, byHand, labProject, undoProject } from '../support.ts';
import { data, kept, killAfter, lasting, rootIn, settle, team } from './support.ts';

await describeWithLab('lxd', 'interrupted moves on one real LXD', (lab) => {
  const running = async () =>
    ((await query(lab, 'operations?recursion=1')).running ?? []).map(({ description }) => description);

  test('an instance that somebody starts after a killed move has the same id for cloud-init', async () => {
    const fast = { kind: 'lxd.pool', name: 'fast' };
    const base = { kind: 'lxd.profile', name: 'base', config: { 'user.meta-data': 'rack: 7' } };
    const declare = (devices) => ({
      resources: { fast, base, box: { ...kept, profiles: ['default', 'base'], devices } },
    });
    const project = labProject(lab).write(declare({}));
    await project.apply();
    const before = await lasting(lab);
    const id = before['volatile.cloud-init.instance-id'];
    await killAfter(lab, project.write(declare(rootIn('fast'))), /^POST \/1.0\/instances\/box\b/);
    await vi.waitUntil(async () => (await running()).length === 0, 60_000);
    await byHand(lab, 'start box');
    const started = await query(lab, 'instances/box');
    expect(started.config['volatile.cloud-init.instance-id']).not.toBe(id);
    expect(started.expanded_config['user.meta-data']).toBe(`rack: 7\ninstance-id: ${id}\n`);

    await settle(project);
    expect(await lasting(lab)).toEqual(before);
    expect((await query(lab, 'instances/box')).config).not.toHaveProperty(['user.meta-data']);
  });

  test('a destroy after a killed move to another project can be undone', async () => {
    const { project, declare, approve, trash } = undoProject(lab);
    await declare({ team, box: kept }).apply();
    await inside(lab, 'box', 'echo mine >/marker');
    declare({ team, box: { ...kept, project: '${{ team }}' } });
    await killAfter(lab, project, /^POST \/1.0\/instances\/box\b/);
    await declare({ team }).apply();
    expect(await trash()).toEqual(['box']);
    expect(await all(lab, 'instances', 'team')).toMatchObject([{ name: expect.not.stringMatching(/^box$/) }]);
    await declare({ team, box: kept }).apply('--restore');
    expect(await inside(lab, 'box', 'cat /marker')).toBe('mine');

    declare({ team, box: { ...kept, project: '${{ team }}' } });
    await killAfter(lab, project, /^POST \/1.0\/instances\/box\b/);
    await declare({ team }).apply();
    await approve('trash', 'empty');
    expect(await all(lab, 'instances', 'team')).toEqual([]);
  });

  test("another stack's moves hold up neither a plan nor an edit", async () => {
    const mine = labProject(lab).write({ resources: { data: { ...data, lifecycle: undefined }, box } });
    await mine.apply();
    const slow = { kind: 'lxd.pool', name: 'slow', config: { 'rsync.bwlimit': '256' } };
    const declare = (pool) => ({
      resources: {
        slow,
        data: { ...data, name: 'theirs', pool },
        box: { ...kept, name: 'theirs', devices: rootIn(pool) },
      },
    });
    const theirs = labProject(lab).write(declare('slow'));
    await theirs.apply();
    await byHand(lab, 'storage volume attach slow theirs theirs lent /mnt');
    await inside(lab, 'theirs', 'head -c 10m /dev/urandom | tee /blob >/mnt/blob');
    await byHand(lab, 'config device remove theirs lent');
    const run = theirs.write(declare('default')).start('apply', '--auto-approve');
    onTestFinished(() => run.finished);
    const moves = ['Migrating instance', 'Moving storage volume'];
    await vi.waitFor(async () => expect(await running()).toEqual(expect.arrayContaining(moves)), 60_000);

    mine.write({ resources: { data: { ...data, lifecycle: undefined, description: 'Edited' }, box } });
    const { status, stdout, stderr } = await mine.run('apply', '--auto-approve');
    expect([status, stdout + stderr]).toEqual([0, expect.not.stringContaining('Waiting until the server')]);
    expect(await running()).toEqual(expect.arrayContaining(moves));
    expect(await lxc(lab, 'storage', 'volume', 'show', 'default', 'data')).toContain('Edited');
  });
});
