/** Failures that users of other tools have reported. */
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { inventory, outside } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { changeBaseFailingEachStep } from './base-image.ts';

const store = { kind: 'libvirt.pool', name: 'default' };
const domain = (fields: object) => ({ kind: 'libvirt.domain', name: 'vm', memory: '64MiB', ...fields });

await describeWithLab('libvirt', 'libvirt field cases', (lab) => {
  test('no overlay ever lacks its backing file, whichever step of a change of base is refused', () =>
    changeBaseFailingEachStep(lab, 'new', 'refused'));

  test('a volume grows with its data, and shrinking is refused at plan', async () => {
    const declare = (size: string) => ({
      resources: { store, data: { kind: 'libvirt.volume', name: 'data', format: 'raw', size } },
    });
    const project = newProject(lab.env).write(declare('1MiB'));
    await project.apply();
    const file = outside(lab, '/var/lib/libvirt/images/default/data');
    writeFileSync(file, 'marker', { flag: 'r+' });
    await project.write(declare('2MiB')).apply();
    const { status, stderr } = await project.write(declare('1MiB')).run('plan');
    expect([status, stderr]).toEqual([1, expect.stringContaining('cannot shrink from 2')]);
    expect([readFileSync(file).length, readFileSync(file, 'latin1').slice(0, 6)]).toEqual([2 << 20, 'marker']);
    await project.destroy();
  });

  test("a host with no default pool is offered one, which is not taken from under another project's machine", async () => {
    const images = { kind: 'libvirt.pool', name: 'images' };
    const owner = newProject(lab.env).write({ resources: { images } });
    await owner.apply();
    const guest = newProject(lab.env).write({
      resources: { vm: domain({ running: false, disks: [{ size: '1MiB' }] }) },
    });
    const { stderr } = await guest.run('plan');
    expect(stderr).toContain(`one of the host's (images)`);
    const offer = /"(default: .*)"/.exec(stderr)?.[1];
    await owner.write(`resources:\n  ${offer}\n`).apply();
    await guest.apply();
    expect((await owner.run('destroy', '--auto-approve')).stderr).toMatch(
      /holds vm-root-\S+, which the domain "vm" uses/,
    );
    await guest.destroy();
    await owner.destroy();
    expect(await inventory(lab)).toEqual([]);
  });
});
