import { expect, test } from 'vitest';
import { iso } from '../../../fixtures/labs/ovirt/image.ts';
import { call, idOf, journal, list, reset, until } from '../../../fixtures/labs/ovirt/witness.ts';
import { describeOnSimulator, disk, golden, machine, QUICK, vmPath } from './support.ts';

function several(count: number) {
  const each = (stem: string, fields: object) => ({ [stem]: { ...fields, count, name: `${stem}-\${{ index }}` } });
  return {
    cd: { ...disk, name: 'cd', source: 'cd.iso' },
    ...each('golden', golden),
    ...each('net', { kind: 'ovirt.network', clusters: ['Default'] }),
    ...each('port', { kind: 'ovirt.vnic_profile', network: '${{ net[index] }}' }),
    ...each('label', { kind: 'ovirt.tag' }),
    ...each('group', { kind: 'ovirt.affinity_group', cluster: 'Default' }),
    ...each('web', {
      ...machine,
      template: '${{ golden[index] }}',
      serial_console: true,
      cdrom: '${{ cd }}',
      disks: [{ name: 'own', size: '1GiB' }],
      interfaces: [{ profile: '${{ port[index] }}' }],
      tags: ['${{ label[index] }}'],
      affinity_groups: ['${{ group[index] }}'],
    }),
  };
}

await describeOnSimulator('refreshing oVirt', (lab, open) => {
  test('three of every kind take as many requests as one, and drift shows even if the engine follows no links', async () => {
    const project = (await open()).write(iso('cd'), 'cd.iso');
    const planning = async (knobs = {}) => {
      await reset(lab, { ...QUICK, ...knobs });
      return { actions: await project.actions(), calls: (await journal(lab)).calls.sort() };
    };
    await project.write({ resources: several(1) }).apply();
    const one = await planning();
    expect(one).toEqual({ actions: [], calls: expect.arrayContaining(['GET /vms 200', 'GET /templates 200']) });
    await project.write({ resources: several(3) }).apply();
    expect(await planning()).toEqual(one);

    const path = await vmPath(lab, 'web-1');
    await until(lab, path, 'up');
    await call(lab, 'DELETE', `${path}/tags/${idOf((await list(lab, `${path}/tags`))[0])}`);
    expect((await planning()).actions).toEqual(['update web[1]']);
    expect(await planning({ followFails: true })).toEqual({
      actions: ['update web[1]'],
      calls: expect.arrayContaining(['GET /vms 500', `GET ${path}/tags 200`]),
    });
  });
});
