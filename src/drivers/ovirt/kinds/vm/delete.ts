import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { removeWithDisks, unlocked } from '../../api/calls.ts';
import { markOn } from '../shared/marks.ts';
import { protectionOf, throwIfRefused } from '../shared/protection.ts';
import type { VmStepContext } from './contexts.ts';
import { attachmentsOf, detachDisk, entryFor, notDeletedWith } from './devices/disks.ts';
import { detachForNow } from './devices/reattach.ts';
import { powerOf } from './power.ts';
import { cannotDetach, snapshotsByDisk } from './snapshots.ts';

/**
 * The engine deletes every attached disk with the VM, and refuses `detach_only` for a thin VM. So all disks but the
 * template's are detached first. Those in a snapshot cannot be, and the plan has made sure that they are to go too.
 */
export async function deleteVm(context: VmStepContext): Promise<void> {
  const { object } = context;
  const id = object.id ?? object.mark.token;
  const path = `/vms/${id}`;
  const vm = await unlocked(context, path);
  if (!vm) return;
  throwIfRefused(protectionOf(vm));
  const all = notDeletedWith(await attachmentsOf(context, id), object);
  const snapshots = await snapshotsByDisk(context, id);
  for (const { disk } of all) {
    const [snapshot, mark] = [snapshots.get(disk.id), markOn(disk, 'description')];
    const isOurs = mark ? mark.state === object.mark.state : entryFor(object, disk)?.disk.address;
    // No plan checks an expiry, so it must not take along a disk that is in service again.
    const record = recordOf(context, disk.id);
    const isInService = object.kept && !record?.kept && !record?.deleting;
    if (snapshot && (!isOurs || isInService)) throwIfRefused(cannotDetach(disk, snapshot));
  }
  const others = all.filter(({ disk }) => !snapshots.has(disk.id));
  if (others.length < all.length) await context.note({ takenAlong: [...snapshots.keys()] });
  const disksOutliveIt = others.some(({ disk }) => !entryFor(object, disk)?.owned);
  await new PowerPolicy(context, powerOf(context, id), object.spec).stopForDelete({ disksOutliveIt });
  for (const attachment of others) {
    const { disk } = attachment;
    const isForeign = !entryFor(object, disk);
    await (isForeign ? detachForNow : detachDisk)(context, id, attachment);
    if (isForeign)
      context.notice(`The disk ${disk.name} (${disk.id}) is not ${object.spec.name}'s own, so it was kept.`);
  }
  await context.step('delete', () => removeWithDisks(context, path));
}
