/** What the tests of undo and snapshots share. */

import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { REPOSITORY } from '../../../fixtures/project.ts';
import { newProject } from '../../support/lab.ts';
import { store } from './disks.ts';

const LAB_SCRIPT = join(REPOSITORY, 'fixtures/labs/libvirt/lab.sh');

/** For a line on the console of an emulated guest. */
export const PATIENCE = { timeout: 90_000, interval: 250 };

/** A project with `undo` on and a pool. It runs inside the lab, and leaves the lab empty. */
export function undoProject(lab, resources) {
  const project = newProject(lab.env);
  project.command = ['bash', LAB_SCRIPT, 'exec', lab.directory, ...project.command];
  const edit = (edited) => project.write({ undo: { keep: '7d' }, resources: { store, ...edited } });
  const emptyTrash = () => project.ok('trash', 'empty', '--auto-approve');
  onTestFinished(async () => {
    for (const name of await virshLines(lab, 'list --name')) await virsh(lab, 'destroy', name);
    await project.run('destroy', '--auto-approve');
    await project.run('trash', 'empty', '--auto-approve');
  });
  return Object.assign(edit(resources), {
    edit,
    emptyTrash,
    undo: () => project.ok('undo', '--auto-approve'),
    /** What a command that must fail says. */
    async refusal(...args) {
      const { status, stderr } = await project.run(...args);
      return status === 1 ? stderr : `exited with ${status}`;
    },
    async removeAll() {
      await project.destroy();
      await emptyTrash();
    },
  });
}
