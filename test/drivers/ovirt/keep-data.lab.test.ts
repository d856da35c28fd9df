import { expect, test } from 'vitest';
import { disksWith, writeToDisk } from '../../../fixtures/labs/ovirt/guest.ts';
import { idOf, journal, list } from '../../../fixtures/labs/ovirt/witness.ts';
import { domainsOf, hostOf, lastSeed } from './keep-data-samples.ts';
import { describeOnSimulator, golden, MiB, machine, vmPath } from './support.ts';

await describeOnSimulator('keep_data on oVirt', (lab, open) => {
  test('a VM changes its name, storage domain, host and first-boot data, and a template is copied from it', async () => {
    const web = { ...machine, cloud_init: { user: 'ann' }, lifecycle: { keep_data: true } };
    const project = await open({ golden, web });
    await project.apply();
    const path = await vmPath(lab);
    writeToDisk(lab, idOf((await list(lab, `${path}/diskattachments`))[0]), 'its data', 4 * MiB);

    const moved = { ...web, name: 'db', storage_domain: 'block', placement: { hosts: ['host2'] } };
    await project.write({ resources: { golden, web: moved } }).apply('--deny', 'restart');
    expect([await vmPath(lab, 'db'), await hostOf(lab, path), await domainsOf(lab, path)]).toEqual([
      path,
      'host2',
      ['block'],
    ]);
    expect((await journal(lab)).boots).toHaveLength(1);

    const baked = { kind: 'ovirt.template', name: 'baked', vm: '${{ web }}' };
    project.write({ resources: { golden, baked, web: { ...moved, cloud_init: { user: 'bo' } } } });
    expect(await project.apply('--deny', 'data-loss')).toMatch(/cloud-init runs again[\s\S]*SSH host keys stay/);
    expect(await lastSeed(lab)).toMatchObject({
      user_name: 'bo',
      host_name: 'db',
      custom_script: expect.stringMatching(/^ssh_deletekeys: false$/m),
    });
    expect((await journal(lab)).boots).toHaveLength(2);
    expect(disksWith(lab, 'its data')).toHaveLength(2);
  });
});
