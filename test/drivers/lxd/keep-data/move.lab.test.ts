import { expect, test } from 'vitest';
import { inventory } from '../../../../fixtures/labs/lxd/witness.ts';
import { describeWithLabs } from '../../../support/lab.ts';
import { labProject } from '../support.ts';
import { attached, data, expectBoth, kept, lasting, settle, writeBoth } from './support.ts';

await describeWithLabs(['lxd', 'lxd'], 'keep_data on two real LXD servers', (one, two) => {
  test('a container and its volume are renamed, and then move to the other server', async () => {
    const declare = (provider, name) => ({
      providers: {
        one: { driver: 'lxd', socket: one.env.LXD_SOCKET },
        two: { driver: 'lxd', socket: two.env.LXD_SOCKET },
      },
      resources: { data: { ...data, name, provider }, box: { ...kept, name, provider, devices: attached } },
    });
    const empty = await inventory(one);
    const project = labProject(one).write(declare('one', 'box'));
    await project.apply();
    await writeBoth(one);
    const before = await lasting(one);
    await project.write(declare('one', 'crate')).apply('--deny', 'data-loss');
    await settle(project.write(declare('two', 'crate')));
    await expectBoth(two, 'crate', 'box');
    expect(await lasting(two, 'crate')).toEqual(before);
    expect(await inventory(one)).toEqual(empty);
  });
});
