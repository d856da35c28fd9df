import { expect, test } from 'vitest';
import { inventory, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

await describeWithLab('lxd', 'taking over real LXD', (lab) => {
  test('a manifest that is generated from the server imports it all, and changes only the marks', async () => {
    for (const command of [
      'project create team',
      'storage volume create default data',
      'storage volume create default data --project team',
      'profile create small',
      'profile set small limits.memory=1GB',
      'network acl create open',
      'network forward create lxdbr0 192.0.2.5',
      'init busybox box -p default -p small -c limits.memory=64MiB -c limits.cpu=0-1',
      'config device add box data disk pool=default source=data path=/mnt',
      'snapshot box clean',
    ])
      await lxc(lab, ...command.split(' '));
    const [before, box] = [await inventory(lab), await query(lab, 'instances/box')];
    const project = newProject(lab.env);
    await project.ok('import', '--generate', 'lxd');
    const changes = await project.plan();
    expect(changes.map(({ action, fields }) => [action, fields])).toEqual(Array(10).fill(['import', []]));

    await project.apply();
    expect(await project.actions()).toEqual([]);
    expect(await inventory(lab)).toEqual(before);
    const { config, devices } = await query(lab, 'instances/box');
    expect([config, devices]).toEqual([{ ...box.config, 'user.vmctl': expect.stringMatching(/^vmctl:/) }, box.devices]);
  });
});
