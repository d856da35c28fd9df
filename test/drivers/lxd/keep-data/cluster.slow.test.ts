import { beforeAll, expect, test } from 'vitest';
import { formCluster } from '../../../../fixtures/labs/lxd/lab.ts';
import { all, query } from '../../../../fixtures/labs/lxd/witness.ts';
import { moveConformance } from '../../../support/conformance-move.ts';
import { describeWithLabs } from '../../../support/lab.ts';
import { byHand, labProject, pidOf, refusal } from '../support.ts';
import { anotherMember } from './samples.ts';
import { attached, costs, data, expectBoth, kept, settle, writeBoth } from './support.ts';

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
