import { expect, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { loadLab, obstacleTo, startLab } from '../../../fixtures/labs/labs.ts';
import * as libvirt from '../../../fixtures/labs/libvirt/witness.ts';
import { inside, lxc } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

const noLibvirt = obstacleTo(await loadLab('libvirt'));

await describeWithLab('lxd', 'one project on libvirt and LXD', (lab) => {
  test.skipIf(noLibvirt)(
    "a VM's address reaches a container, which a new VM does not replace",
    async ({ onTestFinished }) => {
      const hypervisor = await startLab('libvirt');
      onTestFinished(() => hypervisor.stop());
      const project = newProject({ ...lab.env, ...hypervisor.env }).copyExample('across-platforms');
      const vars = ['--var', `vm_image=${await tinyGuest()}`, '--var', 'container_image=busybox'];
      await project.apply(...vars);
      const { database } = await project.outputs();
      expect(await libvirt.virsh(hypervisor, 'domifaddr', 'db')).toContain(`${database}/24`);
      expect(await inside(lab, 'app', 'cat /etc/app/database.env')).toBe(`DATABASE_HOST=${database}`);
      expect(await project.actions(...vars)).toEqual([]);
      expect(await project.actions(...vars, '--replace', 'db')).toContain('update app');

      await project.destroy(...vars);
      expect([await libvirt.inventory(hypervisor), await lxc(lab, 'list', '-fcsv')]).toEqual([[], '']);
    },
  );
});
