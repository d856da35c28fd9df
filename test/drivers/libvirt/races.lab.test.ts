import { expect, test } from 'vitest';
import { virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

// NAT would only add firewall rules: the race is over the bridge's name.
const networks = (prefix: string, count: number) => ({
  resources: { net: { kind: 'libvirt.network', count, name: `${prefix}-\${{ index }}`, mode: 'isolated' } },
});

await describeWithLab('libvirt', 'bridge names', (lab) => {
  test('20 networks in one apply, in each of two projects at once, all start, ten rounds out of ten', async () => {
    const projects = ['a', 'b'].map((prefix) => newProject(lab.env).write(networks(prefix, 20)));
    for (let round = 0; round < 10; round++) {
      await Promise.all(projects.map((project) => project.apply('--parallelism', '20')));
      expect(await virshLines(lab, 'net-list', '--name')).toHaveLength(40);
      await Promise.all(projects.map((project) => project.destroy('--parallelism', '20')));
      expect(await virshLines(lab, 'net-list', '--all', '--name')).toEqual([]);
    }
  });
});
