/** Disks that others have snapshotted, moved or replaced. disks.slow.test.ts has the rarer cases. */
import { expect, test } from 'vitest';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab } from '../../support/lab.ts';
import { disksIn, FOLDER, machine, volume } from './disks.ts';

await describeWithLab('libvirt', 'disks on a shared host', (lab) => {
  const { create, fileOf, info, mebibytes, read, write } = disksIn(lab);

  test('after an external snapshot, edits and a replace act on the top of each chain, and a delete lists it', async () => {
    const resources = (size, fields = {}) => ({
      data: volume('data.qcow2', { size }),
      vm: machine({ disks: [{ size }, { volume: '${{ data }}' }], ...fields }),
    });
    const project = await create(resources('16MiB'));
    expect((await info(await fileOf('vda')))['format-specific'].data.compat).toBe('1.1');
    await virsh(lab, 'snapshot-create-as vm one --disk-only; snapshot-create-as vm two --disk-only');
    const [root, data] = [await fileOf('vda'), await fileOf('vdb')];
    await write(data, 7);
    expect(await project.plan()).toEqual([]);

    await project.edit(resources('32MiB', { vcpus: 2 })).apply('--deny', 'data-loss');
    expect([await fileOf('vda'), await fileOf('vdb')]).toEqual([root, data]);
    expect([await mebibytes(root), await mebibytes(data), await mebibytes(`${FOLDER}/data.qcow2`)]).toEqual([
      32, 32, 16,
    ]);

    const shown = await project.apply('--replace', 'vm');
    for (const what of ['external snapshot "one"', `overlay ${root}`]) expect(shown).toContain(`also deletes: ${what}`);
    expect(await read(await fileOf('vdb'))).toBe(7);
    expect(await project.destroy()).toContain(`also deletes: overlay ${FOLDER}/data.one`);
    expect(await inventory(lab)).toEqual([]);
  });

  test('a disk that was copied or flattened while it ran is followed', async () => {
    const resources = (size) => ({
      base: volume('base.qcow2'),
      data: volume('data.qcow2', { size }),
      vm: machine({ running: true, disks: [{ base: '${{ base }}', size }, { volume: '${{ data }}' }] }),
    });
    const project = await create(resources('16MiB'));
    const old = await fileOf('vda');
    await virsh(lab, `blockcopy vm vda ${FOLDER}/moved --shallow --pivot --transient-job; vol-delete ${old}`);
    await virsh(
      lab,
      'snapshot-create-as vm s --disk-only --no-metadata --diskspec vda,snapshot=no; blockpull vm vdb --wait',
    );
    await project.edit(resources('32MiB')).apply('--deny', 'restart');
    expect([await fileOf('vda'), await fileOf('vdb')]).toEqual([`${FOLDER}/moved`, `${FOLDER}/data.s`]);
    expect((await virsh(lab, 'domblkinfo vm vda; domblkinfo vm vdb')).match(/Capacity: +33554432/g)).toHaveLength(2);

    project.edit({ ...resources('32MiB'), copy: volume('copy', { clone: '${{ data }}', size: null }) });
    expect(await project.refusal('plan')).toContain(`"vm" is running, and writes to ${FOLDER}/data.s`);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a later volume of the same name is not deleted, nor is the pool that holds it', async () => {
    const project = await create({ data: volume('data') });
    await virsh(lab, 'vol-delete data default; vol-create-as default data 64M --format qcow2');
    expect(await project.refusal('destroy', '--auto-approve')).toContain(
      'holds volumes that this state does not track: data',
    );
    await project.edit({}).apply();
    expect(await mebibytes(`${FOLDER}/data`)).toBe(64);
  });

  test('every SCSI drive is on virtio-scsi, however many there are', async () => {
    const disks = [...'abcdefg'].map((name) => ({ name, size: '1MiB', format: 'raw', bus: 'scsi' }));
    await create({ vm: machine({ disks, cloud_init: { hostname: 'a' } }) });
    const xml = await virsh(lab, 'dumpxml vm');
    expect(xml.match(/<controller type='scsi'.*/g)).toEqual(["<controller type='scsi' index='0' model='virtio-scsi'>"]);
    expect(xml).toContain("controller='0' bus='0' target='0' unit='7'");
  });
});
