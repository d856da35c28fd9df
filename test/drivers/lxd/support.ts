import { expect, onTestFinished } from 'vitest';
import type { RunningLab } from '../../../fixtures/labs/labs.ts';
import { Tap } from '../../../fixtures/labs/lxd/tap.ts';
import { lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import type { Project } from '../../../fixtures/project.ts';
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

/** Like `labProject`, with `undo` on in each manifest that `declare` writes. Its trash is emptied when the test ends. */
export function undoProject(lab: RunningLab) {
  const project = newProject(lab.env);
  onTestFinished(async () => {
    await project.write({ resources: {} }).run('destroy', '--auto-approve');
    await project.run('trash', 'empty', '--auto-approve');
  });
  const declare = (resources: object, more = {}) => project.write({ undo: { keep: '7d' }, resources, ...more });
  const approve = (...args: string[]) => project.ok(...args, '--auto-approve');
  const trash = async () =>
    (JSON.parse(await project.ok('trash', 'list', '--json')) as { address: string }[]).map(({ address }) => address);
  return { project, declare, approve, trash };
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

/** Runs lxc commands whose words hold no spaces. */
export async function byHand(lab: RunningLab, ...commands: string[]): Promise<void> {
  for (const command of commands) await lxc(lab, ...command.split(' '));
}

/** The errors of a run that must fail. */
export async function refusal(project: Project, ...args: string[]): Promise<string> {
  const { status, stderr } = await project.run(...args);
  expect(status, stderr).toBe(1);
  return stderr;
}

/** All that an instance has, but for what changes with each start. */
export async function identityOf(lab: RunningLab, name = 'box', project = 'default') {
  const { config, devices, profiles, description, created_at } = await query(
    lab,
    `instances/${name}?project=${project}`,
  );
  const lasting = Object.entries(config).filter(([key]) => !/^volatile\.(.*\.host_name|last_state\..*)$/.test(key));
  return { config: Object.fromEntries(lasting), devices, profiles, description, created_at };
}
