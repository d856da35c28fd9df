import { rmSync, statSync, truncateSync } from 'node:fs';
import { expect, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { arena } from '../../../fixtures/labs/libvirt/chaos.ts';
import { inventory, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { loseAndRecover, proveAdoption } from '../../support/adoption.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

await describeWithLab('libvirt', 'adoption on libvirt', (lab) => {
  test('a generated manifest plans imports only, and a lost state is recovered', () =>
    proveAdoption(lab, arena, ['libvirt.seed']));

  test('an image is recovered by its content, and a half-uploaded one is not accepted', async () => {
    const source = await tinyGuest();
    const volume = (name: string) => ({ kind: 'libvirt.volume', name, pool: 'images', source });
    const pool = { kind: 'libvirt.pool', name: 'images', path: '/var/lib/libvirt/images/images' };
    const project = newProject(lab.env).write({ resources: { pool, whole: volume('whole'), half: volume('half') } });
    await project.apply();
    const file = outside(lab, `${pool.path}/half`);
    truncateSync(file, statSync(source).size >> 1);
    await virsh(lab, 'pool-refresh', 'images');

    expect(await loseAndRecover(project)).toMatchObject({
      recovered: [{ address: 'whole', proof: 'its content' }],
      unproved: [{ address: 'half', status: 'broken' }, { address: 'pool' }],
    });
    expect(await project.statuses()).toEqual({ pool: 'ready', whole: 'ready' });
    await project.ok('import', 'half', 'half');
    expect(await project.actions()).toEqual(['replace half']);
    await project.apply();
    expect(statSync(file).size).toBe(statSync(source).size);
    await project.destroy();
  });

  test('a machine that virsh made is imported with its disk, marked, and can then be recovered', async () => {
    const project = newProject(lab.env);
    await virsh(lab, 'pool-define-as', 'old', 'dir', '--target', '/var/lib/libvirt/images/old');
    await virsh(lab, 'pool-start', 'old', '--build');
    await virsh(lab, 'vol-create-as', 'old', 'legacy.qcow2', '64M', '--format', 'qcow2');
    const disk = `<disk type="file"><driver type="qcow2"/><source file="/var/lib/libvirt/images/old/legacy.qcow2"/><target dev="vda"/></disk>`;
    project.write(
      `<domain type="qemu"><name>legacy</name><memory unit="MiB">96</memory><os><type>hvm</type></os><devices>${disk}</devices></domain>`,
      'legacy.xml',
    );
    await virsh(lab, 'define', project.path('legacy.xml'));
    await project.ok('import', '--generate', 'libvirt');
    const changes = await project.plan();
    expect(changes.filter(({ action, fields }) => action !== 'import' || fields.length > 0)).toEqual([]);
    await project.apply();
    expect(await virsh(lab, 'dumpxml', 'legacy')).toContain('address="legacy"');
    expect(await project.plan()).toEqual([]);

    rmSync(project.path('.vmctl'), { recursive: true });
    const shown = await project.run('state', 'recover');
    expect(shown.stdout).toMatch(/Proved to be ours:\n {2}legacy \(libvirt.domain\): its mark.*vmctl import old /s);
    expect([shown.status, await project.list()]).toEqual([1, []]);
    await project.apply();
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });
});
