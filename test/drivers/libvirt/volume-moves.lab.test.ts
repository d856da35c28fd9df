import { expect, test } from 'vitest';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab } from '../../support/lab.ts';
import { disksIn, machine } from './disks.ts';
import { expectByte, filesIn, KEEP, movesProject, pathIn, pool, writeAsGuest } from './volume-moves.ts';

await describeWithLab('libvirt', 'a running domain', (lab) => {
  test('gives a golden image, and moves its disk and its seed to another pool without a restart', async () => {
    const stack = (place, more = {}) => ({
      one: pool('one'),
      two: pool('two'),
      vm: machine({ running: true, disks: [{ size: '16MiB', pool: place }], cloud_init: {}, ...KEEP }),
      ...more,
    });
    const project = movesProject([lab]);
    await project.declare(stack('${{ one }}')).apply();
    await writeAsGuest(lab, 7);
    const process = await virsh(lab, 'domid vm');

    const golden = { kind: 'libvirt.volume', name: 'golden', pool: '${{ one }}', from_machine: '${{ vm }}' };
    project.declare(stack('${{ two }}', { golden }));
    await project.settle('--deny', 'restart');

    expect(await virsh(lab, 'domid vm')).toBe(process);
    expect(await filesIn(lab)).toEqual(['one/golden', 'two/vm-cloud_init-TOKEN.img', 'two/vm-root-TOKEN.qcow2']);
    expect(await virsh(lab, 'domblklist vm')).toBe(await virsh(lab, 'domblklist vm --inactive'));
    await writeAsGuest(lab, 8, 2);
    const root = await disksIn(lab).fileOf('vda');
    await expectByte(lab, root, 7);
    await expectByte(lab, root, 8, 2);
    await expectByte(lab, pathIn('one', 'golden'), 7);
    await expectByte(lab, pathIn('one', 'golden'), 0, 2);
    await inLab(lab, 'qemu-img', 'check', pathIn('one', 'golden'));
  });
});
