/** Disks that are detached for a while, and that no update would attach again. */

import { change } from '../../../api/calls.ts';
import { noted, putBack } from '../../shared/trash.ts';
import type { VmObjectContext, VmStepContext } from '../contexts.ts';
import { untilSteady } from '../power.ts';
import { type Attachment, attachmentsOf, detachDisk } from './disks.ts';

export async function detachForNow(context: VmStepContext, vm: string, attachment: Attachment): Promise<void> {
  const { disk, active, wiring } = attachment;
  await context.note({ detached: noted(context.object.notes.detached, [{ id: disk.id, active, ...wiring }]) });
  await detachDisk(context, vm, attachment);
}

export async function reattachDisks(context: VmObjectContext): Promise<void> {
  const { id: vm, spec } = context;
  const { detached } = context.object.notes;
  if (!detached) return;
  const attached = await attachmentsOf(context, vm);
  for (const { id, ...fields } of detached.filter((one) => !attached.some(({ disk }) => disk.id === one.id))) {
    const failure = `The disk ${id} could not be attached to ${spec.name} again`;
    await putBack(context, `attach ${id} again`, failure, async () => {
      await untilSteady(context, vm);
      await change(context, 'POST', `/vms/${vm}/diskattachments`, { disk_attachment: { ...fields, disk: { id } } });
    });
  }
  await context.note({ detached: undefined });
}
