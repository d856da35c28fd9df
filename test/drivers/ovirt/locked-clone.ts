import { expect } from 'vitest';
import { journal, list, turn } from '../../../fixtures/labs/ovirt/witness.ts';
import { golden, machine, vmPath } from './support.ts';

export async function startsAfterLock(lab, open, lockMs: number) {
  const detail = '[Cannot run VM: The following disks are locked: web. Please try again in a few minutes.]';
  await turn(lab, { cloneLockMs: lockMs, faults: [{ call: 'POST /vms/*/start', status: 409, detail, times: 2 }] });
  const project = await open({ golden, web: { ...machine, clone: true } });
  await project.apply();
  await project.apply();
  const { calls } = await journal(lab);
  expect(calls.filter((call) => call.includes('/start ')).map((call) => call.slice(-3))).toEqual(['409', '409', '200']);
  const path = await vmPath(lab);
  expect(calls.filter((call) => call.startsWith(`DELETE ${path}`))).toEqual([]);
  expect(await list(lab, `${path}/diskattachments`)).toMatchObject([{ bootable: 'true', active: 'true' }]);
}
