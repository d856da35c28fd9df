import { expect, test } from 'vitest';
import { xz } from '../../../fixtures/labs/ovirt/image.ts';
import { byName, holds, idOf, inventory, journal, list, turn } from '../../../fixtures/labs/ovirt/witness.ts';
import { describeOnSimulator, GiB, IMAGE } from './support.ts';

await describeOnSimulator('oVirt examples', (lab, open) => {
  test('compressed-template takes a .qcow2.xz to running VMs in one apply, through the proxy', async () => {
    const before = await inventory(lab);
    const project = (await open()).copyExample('compressed-template').write(xz(IMAGE), 'image.qcow2.xz');
    const variables = ['--var', 'image=image.qcow2.xz'];
    await project.apply(...variables);
    expect((await inventory(lab)).filter((line) => !before.includes(line))).toEqual([
      ...['disks golden', 'disks node-0-root-TOKEN', 'disks node-1-root-TOKEN'],
      ...['templates golden', 'vms node-0', 'vms node-1'],
    ]);
    const { uploaded, calls } = await journal(lab);
    expect(uploaded.host).toBe(0);
    expect(calls).not.toContainEqual(expect.stringContaining('with credentials'));
    expect(await holds(lab, idOf(await byName(lab, '/disks', 'golden')), IMAGE)).toBe(true);
    expect((await project.outputs()).ips).toEqual([expect.stringMatching(/^10\./), expect.stringMatching(/^10\./)]);
    expect(await project.plan(...variables)).toEqual([]);
  });

  test('openshift-ovirt shapes its VMs before first boot, passes Ignition on unchanged, and drops bootstrap alone', async () => {
    await turn(lab, { cloneLockMs: 300 });
    const project = (await open()).copyExample('openshift-ovirt').write(xz(IMAGE), 'coreos.qcow2.xz');
    const ignition = (role: string) => `{ "ignition": {"version": "3.4.0"},\r\n\t"role": "<${role}> & ü" }\n`;
    const variables = [
      ...['--var', 'image=coreos.qcow2.xz', '--var', `bootstrap_ignition=${ignition('bootstrap')}`],
      ...['--var', `master_ignition=${ignition('master')}`],
    ];
    await project.apply(...variables);
    const boot = (role: string) => ({
      mechanism: 'ignition',
      tags: ['okd'],
      initialization: { custom_script: ignition(role) },
    });
    const master = { ...boot('master'), diskSizes: [120 * GiB], groups: ['okd-control-plane'] };
    const { boots } = await journal(lab);
    expect(boots.toSorted((a, b) => a.vm.localeCompare(b.vm))).toMatchObject([
      boot('bootstrap'),
      master,
      master,
      master,
    ]);

    expect(await project.actions(...variables, '--var', 'bootstrap=false')).toEqual(['delete bootstrap']);
    await project.apply(...variables, '--var', 'bootstrap=false');
    const tuned = { status: 'up', custom_properties: { custom_property: { name: 'hugepages', value: '2048' } } };
    expect(await list(lab, '/vms')).toMatchObject([tuned, tuned, tuned]);
    expect((await journal(lab)).boots).toHaveLength(4);
  });
});
