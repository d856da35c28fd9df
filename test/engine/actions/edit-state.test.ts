import { expect, test } from 'vitest';
import { moveRecords, removeRecords, taintRecords, untaintRecords } from '../../../src/engine/index.ts';
import { Model } from '../../support/model.ts';
import { contextOf } from './support.ts';

const DISK = 'vm.disks["root"]';

async function machineWithDisk() {
  const model = new Model().declare({ vm: { disk: 'x' } });
  await model.apply();
  return { model, context: contextOf(model) };
}

test('an owned part is tainted only when it is named itself', async () => {
  const { model, context } = await machineWithDisk();
  expect(await taintRecords(context, 'vm')).toEqual(['vm']);
  expect(await model.statuses()).toEqual(['vm tainted', `${DISK} ready`]);
  expect(await taintRecords(context, 'vm.disks[root]')).toEqual([DISK]);
  expect(await untaintRecords(context, 'vm')).toEqual(['vm', DISK]);
  expect(await model.actions()).toEqual([]);
  await expect(untaintRecords(context, 'vm')).rejects.toThrow('vm is not tainted');
});

test('a move takes the owned parts along', async () => {
  const { model, context } = await machineWithDisk();
  expect(await moveRecords(context, { from: 'vm', to: 'db' })).toEqual([
    { from: 'vm', to: 'db' },
    { from: DISK, to: 'db.disks["root"]' },
  ]);
  expect(await model.statuses()).toEqual(['db ready', 'db.disks["root"] ready']);
});

test('removed records leave their objects on the host, and the history names the command', async () => {
  const { model, context } = await machineWithDisk();
  expect(await removeRecords(context, 'vm')).toEqual(['vm', DISK]);
  expect([await model.statuses(), model.names()]).toEqual([[], ['part', 'vm']]);
  expect(await model.setting.store.history(1)).toMatchObject([{ command: 'state rm vm', result: 'succeeded' }]);
});

test('an unknown address is refused with a suggestion, and the lock is released', async () => {
  const { context } = await machineWithDisk();
  await expect(removeRecords(context, 'vn')).rejects.toMatchObject({
    message: 'the state has nothing at vn',
    remedy: expect.stringContaining('vm'),
  });
  expect(await taintRecords(context, 'vm')).toEqual(['vm']);
});
