/** Deletes a VM, and undoes the part of a called-off delete that no field shows. */

import { refersTo } from '../../../../toolkit/matching.ts';
import { isDefinite, messageOf } from '../../../../util/errors.ts';
import { change, removeWithDisks, unlocked } from '../../api/calls.ts';
import { markOn } from '../shared/marks.ts';
import type { VmStepContext, VmUpdateContext } from './contexts.ts';
import { type Attachment, attachmentsOf, detachDisk, inheritedIn } from './devices/disks.ts';
import { powerPolicyFor, untilSteady } from './power.ts';

/**
 * The engine deletes every attached disk with the VM, and refuses `detach_only` for a thin VM. So all disks but the
 * template's are detached first.
 */
export async function deleteVm(context: VmStepContext): Promise<void> {
  const { object } = context;
  const id = object.id ?? object.mark.token;
  const path = `/vms/${id}`;
  if (!(await unlocked(context, path))) return;
  const all = await attachmentsOf(context, id);
  // A disk from the template that has a mark has been imported as a resource of its own, here or by another state.
  const inherited = inheritedIn(all, object).filter(({ disk }) => !markOn(disk, 'description'));
  const others = all.filter((one) => !inherited.includes(one));
  const entries = object.formerSpecs.flatMap(({ disks }) => disks);
  const entryFor = ({ disk }: Attachment) => entries.find((entry) => refersTo(entry.disk, disk));
  const disksOutliveIt = others.some((one) => !entryFor(one)?.owned);
  await powerPolicyFor(context, id, object.spec).stopForDelete({ disksOutliveIt });
  for (const attachment of others) {
    const { disk, active, wiring } = attachment;
    const isForeign = !entryFor(attachment);
    if (isForeign) {
      const earlier = context.object.notes.detached?.filter((one) => one.id !== disk.id) ?? [];
      await context.note({ detached: [...earlier, { id: disk.id, active, ...wiring }] });
    }
    await detachDisk(context, id, attachment);
    if (isForeign)
      context.notice(`The disk ${disk.name} (${disk.id}) is not ${object.spec.name}'s own, so it was kept.`);
  }
  await context.step('delete', () => removeWithDisks(context, path));
}

/** A refusal is only reported, because the disk's owner may have deleted it or attached it elsewhere meanwhile. */
export async function reattachForeignDisks(context: VmUpdateContext): Promise<void> {
  const { id: vm, spec } = context;
  const { detached } = context.object.notes;
  if (!detached) return;
  const attached = await attachmentsOf(context, vm);
  for (const { id, ...fields } of detached.filter((one) => !attached.some(({ disk }) => disk.id === one.id))) {
    await context.step(`attach ${id} again`, async () => {
      await untilSteady(context, vm);
      try {
        await change(context, 'POST', `/vms/${vm}/diskattachments`, { disk_attachment: { ...fields, disk: { id } } });
      } catch (error) {
        if (!isDefinite(error)) throw error;
        context.notice(`The disk ${id} could not be attached to ${spec.name} again: ${messageOf(error)}`);
      }
    });
  }
  await context.note({ detached: undefined });
}
