/**
 * Takes a VM back to a snapshot. The API's `restore` holds its request open until the storage has finished, so this
 * takes the same two steps itself: a preview, and its commit.
 */

import { HostError } from '../../../../../util/errors.ts';
import { act, type Host } from '../../../api/calls.ts';
import type { Entity } from '../../../api/entity.ts';
import { editDisk } from '../../disk/storage.ts';
import type { VmObjectContext } from '../contexts.ts';
import { type Attachment, attachmentsOf } from '../devices/disks.ts';
import { detachForNow, reattachDisks } from '../devices/reattach.ts';
import { isRunning, powerPolicyFor, untilAwake } from '../power.ts';
import {
  dateOf,
  disksIn,
  labelOf,
  mergeSnapshot,
  previewOf,
  SEE_EVENTS,
  snapshotsOf,
  untilAtRest,
  untilSnapshotsUnlock,
} from '../snapshots.ts';

export const canSnapshot = ({ disk }: Attachment) => !disk.flag('shareable') && disk.text('storage_type') !== 'lun';

/** What a revert to `target` means for the VM's disks and its other snapshots. */
export async function effectsOf(host: Host, vm: string, target: Entity) {
  const held = await disksIn(host, vm, target);
  const all = await attachmentsOf(host, vm);
  const reverted = all.filter(({ disk }) => held.includes(disk.id));
  // The engine deletes these in a revert, so they are detached for it.
  const endangered = all.filter((one) => canSnapshot(one) && !reverted.includes(one));
  const others = (await snapshotsOf(host, vm))
    .filter((one) => one.id !== target.id && one.text('snapshot_type') === 'regular')
    .map(async (snapshot) => {
      const itsDisks = await disksIn(host, vm, snapshot);
      const ties = endangered.find(({ disk }) => itsDisks.includes(disk.id))?.disk;
      return { snapshot, ties, isLater: dateOf(snapshot) > dateOf(target) };
    });
  return { all, reverted, endangered, others: await Promise.all(others) };
}

export function deleteSnapshot(context: VmObjectContext, snapshot: Entity): Promise<void> {
  return context.step(`delete snapshot ${snapshot.id}`, () => mergeSnapshot(context, context.id, snapshot));
}

/** Commits a revert that has reached its preview, and calls off one that has not. */
export async function finishRevert(context: VmObjectContext): Promise<void> {
  const { id, spec, object } = context;
  const { reverting } = object.notes;
  if (!reverting) return;
  await untilSnapshotsUnlock(context, id);
  if ((await previewOf(context, id))?.id === reverting.snapshot) {
    await untilAwake(context, id);
    await powerPolicyFor(context, id, spec).stopForDelete({ disksOutliveIt: true });
    await context.step('commit', async () => {
      await act(context, `/vms/${id}/commitsnapshot`);
      await untilAtRest(context, id);
      if (await previewOf(context, id))
        throw new HostError('the engine could not commit the revert', 'refused', SEE_EVENTS);
    });
  }
  // The disks' descriptions go back too, perhaps to before an import or a move gave them their marks.
  for (const { disk } of await attachmentsOf(context, id)) {
    const description = reverting.descriptions[disk.id];
    if (description && description !== disk.text('description'))
      await context.step(`mark ${disk.name}`, () => editDisk(context, disk.id, object.mark, { description }));
  }
  await reattachDisks(context);
  await context.note({ reverting: undefined });
}

export async function revert(context: VmObjectContext, target: Entity): Promise<void> {
  const { id } = context;
  await untilAtRest(context, id);
  if ((await previewOf(context, id))?.id === target.id && context.object.notes.reverting) return finishRevert(context);
  await finishRevert(context);
  const { reverted, endangered, others } = await effectsOf(context, id, target);
  const descriptions = Object.fromEntries(reverted.map(({ disk }) => [disk.id, disk.text('description') ?? '']));
  await context.note({ reverting: { snapshot: target.id, descriptions } });
  for (const { snapshot, ties, isLater } of others) if (ties && isLater) await deleteSnapshot(context, snapshot);
  for (const attachment of endangered) await detachForNow(context, id, attachment);
  await context.step('preview', async () => {
    await act(context, `/vms/${id}/previewsnapshot`, { snapshot: { id: target.id }, restore_memory: false });
    await untilAtRest(context, id);
  });
  const hasFailed = !(await previewOf(context, id));
  await finishRevert(context);
  if (hasFailed) throw new HostError(`the engine could not go back to the ${labelOf(target)}`, 'refused', SEE_EVENTS);
}

/** For the observation of a VM whose revert was interrupted. */
export async function unfinishedRevert(host: Host, vm: Entity) {
  const restart = isRunning(vm) && (await previewOf(host, vm.id)) !== undefined;
  return { reason: 'its revert to a snapshot was interrupted', restart };
}
