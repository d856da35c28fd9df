import { onTestFinished } from 'vitest';
import type { RunningLab } from '../../../fixtures/labs/labs.ts';
import { Tap } from '../../../fixtures/labs/lxd/tap.ts';
import { query } from '../../../fixtures/labs/lxd/witness.ts';
import { newProject } from '../../support/lab.ts';

export const box = { kind: 'lxd.instance', name: 'box', image: 'busybox' };

/** A project whose objects are destroyed when the test ends, whatever its manifest then says. */
export function labProject(lab: RunningLab) {
  const project = newProject(lab.env);
  onTestFinished(async () => {
    await project.write({ resources: {} }).run('destroy', '--auto-approve');
  });
  return project;
}

export function tappedProject(lab: RunningLab) {
  const tap = new Tap(lab);
  onTestFinished(() => tap.close());
  const project = labProject(lab);
  project.env = { ...project.env, LXD_SOCKET: tap.socket };
  return { tap, project };
}

/** The process id of the instance's init, which changes with each start. */
export async function pidOf(lab: RunningLab, name = 'box') {
  return (await query<{ pid: number }>(lab, `instances/${name}/state`)).pid;
}
