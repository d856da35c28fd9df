import { beforeEach, expect, onTestFinished } from 'vitest';
import { sampleImage } from '../../../fixtures/labs/ovirt/image.ts';
import { text } from '../../../fixtures/labs/ovirt/simulator/xml.ts';
import { byName, idOf, inventory, list, reset } from '../../../fixtures/labs/ovirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

export const [MiB, GiB] = [2 ** 20, 2 ** 30];
export const IMAGE = sampleImage();
export const QUICK = { taskMs: 5, cloneLockMs: 5 };

export const golden = {
  kind: 'ovirt.template',
  name: 'golden',
  cluster: 'Default',
  storage_domain: 'data',
  source: 'image.qcow2',
};
export const machine = { kind: 'ovirt.vm', name: 'web', cluster: 'Default', template: '${{ golden }}' };
export const disk = { kind: 'ovirt.disk', name: 'data', storage_domain: 'data' };

/** A suite whose tests each start with the default knobs, and must leave the simulator as they found it. */
export function describeOnSimulator(title: string, suite) {
  return describeWithLab('ovirt', title, (lab) => {
    beforeEach(() => reset(lab, QUICK).then(() => {}));
    const open = async (resources?: object) => {
      const before = await inventory(lab);
      const project = newProject(lab.env).write(IMAGE, 'image.qcow2');
      if (resources) project.write({ resources });
      onTestFinished(async () => {
        await reset(lab, QUICK);
        project.env = { ...project.env, ...lab.env };
        const isDirty = async () => String(await inventory(lab)) !== String(before);
        if (await isDirty()) await project.destroy();
        if (await isDirty()) await project.ok('trash', 'empty', '--auto-approve');
        expect(await inventory(lab)).toEqual(before);
      });
      return project;
    };
    suite(lab, open);
  });
}

export const vmPath = async (lab, name = 'web') => `/vms/${idOf(await byName(lab, '/vms', name))}`;

export async function diskSizes(lab, name = 'web') {
  const attachments = await list(lab, `${await vmPath(lab, name)}/diskattachments?follow=disk`);
  return attachments.map((one) => Number(text(one, 'disk.provisioned_size')));
}

export async function failure(project, ...args: string[]): Promise<string> {
  const { status, stdout, stderr } = await project.run(...(args.length > 0 ? args : ['apply', '--auto-approve']));
  expect(status, stdout + stderr).toBe(1);
  expect(stderr).not.toMatch(/^\s+at /m);
  return stderr;
}
