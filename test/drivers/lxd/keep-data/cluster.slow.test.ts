import { execFileSync } from 'node:child_process';
import { beforeAll, expect, test } from 'vitest';
import { formCluster } from '../../../../fixtures/labs/lxd/lab.ts';
import { all, inside, query } from '../../../../fixtures/labs/lxd/witness.ts';
import { moveConformance } from '../../../support/conformance-move.ts';
import { describeWithLabs } from '../../../support/lab.ts';
import { byHand, labProject, pidOf, refusal, tappedProject } from '../support.ts';
import { anotherMember } from './samples.ts';
import { attached, costs, data, expectBoth, kept, killAfter, settle, writeBoth } from './support.ts';

await describeWithLabs(['lxd', 'lxd'], 'a real LXD cluster of two members', (lab, second) => {
  beforeAll(() => formCluster(lab, second));

  moveConformance(anotherMember(lab));

  test('an instance and its volume cannot part, and the one that lacks a target follows the other', async () => {
    const declare = (box, volume) => ({
      resources: { data: { ...data, target: volume }, box: { ...kept, target: box, devices: attached } },
    });
    const project = labProject(lab).write(declare('node1', 'node1'));
    await project.apply();
    await writeBoth(lab);
    expect(await refusal(project.write(declare('node2', 'node1')), 'plan')).toContain(
      'its volume "default/data" is not on node2',
    );
    expect(await refusal(project.write(declare('node1', 'node2')), 'plan')).toContain('the instance box has it');

    await settle(project.write(declare(undefined, 'node2')));
    await expectBoth(lab);
    expect(await all(lab, 'storage-pools/default/volumes/custom')).toMatchObject([{ location: 'node2' }]);
    expect(await query(lab, 'instances/box')).toMatchObject({ location: 'node2' });
  });

  test('the old manifest takes back an unfinished move of a volume that had no target', async () => {
    const declare = (box, volume) => ({
      resources: { data: { ...data, target: volume }, box: { ...kept, target: box, devices: attached } },
    });
    const volumeMembers = async () =>
      (await all(lab, 'storage-pools/default/volumes/custom')).map(({ location }) => location);
    const project = labProject(lab).write(declare('node1', 'node1'));
    await project.apply();
    await project.write(declare('node1', undefined)).apply();
    await writeBoth(lab);
    for (const call of [/^DELETE .*custom\/data/, /^POST \/1.0\/instances\/box\b/]) {
      await killAfter(lab, project.write(declare('node2', 'node2')), call);
      expect(await volumeMembers()).toEqual(['node2']);
      await settle(project.write(declare('node1', undefined)));
      await expectBoth(lab);
      expect([await volumeMembers(), (await query(lab, 'instances/box')).location]).toEqual([['node1'], 'node1']);
    }

    await settle(project.write(declare('node2', 'node2')));
    const pid = await pidOf(lab);
    expect(await refusal(project.write(declare('node1', undefined)), 'apply', '--auto-approve')).toContain(
      'its volume "data" is on node2, and not on node1',
    );
    expect(await pidOf(lab)).toBe(pid);
  });

  test('a volume is not taken from an instance that was started after the plan', async () => {
    const declare = (target) => ({
      resources: {
        data: { ...data, target },
        box: { ...kept, target, devices: attached },
        other: { ...kept, name: 'other', running: false, target, devices: attached },
      },
    });
    const { tap, project } = tappedProject(lab);
    await project.write(declare('node1')).apply();
    await writeBoth(lab);
    tap.loses = (call) => {
      if (!call.startsWith('PUT /1.0/instances/box/state')) return false;
      tap.loses = () => false;
      execFileSync('lxc', ['--force-local', 'start', 'other'], { env: { ...process.env, ...lab.env } });
      return false;
    };
    project.write(declare('node2'));
    expect(await refusal(project, 'apply', '--auto-approve')).toContain('the instance other is using it');
    expect(await inside(lab, 'other', 'cat /mnt/marker')).toBe('volume-box');
    await expectBoth(lab);
  });

  test('a target that it is on already, or none, restarts nothing, and a group is resolved', async () => {
    const declare = (target) => ({ resources: { box: { ...kept, target } }, outputs: { at: '${{ box.location }}' } });
    const project = labProject(lab).write(declare('node1'));
    await project.apply();
    const pid = await pidOf(lab);
    for (const target of [undefined, 'node1']) {
      expect(await costs(project.write(declare(target)))).toEqual(['update box none']);
      await settle(project);
    }
    expect(await pidOf(lab)).toBe(pid);
    await byHand(lab, 'cluster group create second', 'cluster group assign node2 second');
    await settle(project.write(declare('@second')));
    expect(await project.outputs()).toEqual({ at: 'node2' });
  });
});
