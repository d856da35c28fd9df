import { expect } from 'vitest';
import { disksWith, writeToDisk } from '../../../fixtures/labs/ovirt/guest.ts';
import { idOf, list } from '../../../fixtures/labs/ovirt/witness.ts';
import { MiB } from './support.ts';

export const undo = { keep: '7d' };

export function undoOn(lab, open) {
  const openWithUndo = async (resources: object) => (await open()).write({ undo, resources });

  /** Returns all that the command printed. */
  async function approve(project, ...args: string[]) {
    const { status, stdout, stderr } = await project.run(...args, '--auto-approve');
    expect(status, stdout + stderr).toBe(0);
    return stdout + stderr;
  }

  const disksOf = async (vm: string) => (await list(lab, `${vm}/diskattachments`)).map(idOf).sort();

  async function writeToAll(vm: string, text: string) {
    for (const id of await disksOf(vm)) writeToDisk(lab, id, text, 4 * MiB);
  }

  return { openWithUndo, approve, disksOf, writeToAll, holders: (text: string) => disksWith(lab, text).sort() };
}
