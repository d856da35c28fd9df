/** The temporary snapshot from which a template or a disk copies a VM that goes on running. */

import { type CheckContext, known, type Mark, type StepContext, shortToken } from '../../../../sdk/index.ts';
import { HostError } from '../../../../util/errors.ts';
import { add, type Host, listed } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { unlessMissing } from '../../api/faults.ts';
import type { CaptureNotes } from '../disk/schema.ts';
import { hasReported } from '../vm/agent.ts';
import { untilSteady } from '../vm/power.ts';
import { mergeSnapshot, previewOf, runsStateless, SEE_EVENTS, untilSnapshotsUnlock } from '../vm/snapshots.ts';
import { checkName, choose } from './names.ts';

type Context = Host &
  Pick<StepContext<OvirtClient, unknown, CaptureNotes>, 'step' | 'note'> & { readonly object: Captured };
type Captured = { readonly mark: Mark; readonly notes: Readonly<CaptureNotes> };

/** Of the snapshot, and of a VM that is cloned from it. The engine chooses their ids. */
export const captureName = ({ token }: Mark) => `vmctl-temporary-capture-${shortToken(token)}`;

const oursIn = (entries: readonly Entity[] | undefined, mark: Mark) =>
  entries?.find((one) => one.text('description') === captureName(mark));

export async function hasCaptureSnapshot({ client }: Host, { mark, notes }: Captured): Promise<boolean> {
  return !!notes.capturing && !!oursIn(await unlessMissing(client.list(`/vms/${notes.capturing}/snapshots`)), mark);
}

/** Returns the snapshot's id. Without `disk`, it holds every disk that is not shareable. */
export async function takeCaptureSnapshot(context: Context, id: string, disk?: string): Promise<string> {
  const { mark } = context.object;
  const find = async () => oursIn(await untilSnapshotsUnlock(context, id), mark);
  await context.note({ capturing: id });
  await context.step('temporary snapshot', async () => {
    const vm = await untilSteady(context, id);
    if (await find()) return;
    if (vm.status !== 'down' && !(vm.status === 'up' && hasReported(vm)))
      context.notice(
        `No guest agent answers in ${vm.name}, so ${mark.address} has its disks as a power cut would leave them.`,
      );
    // Without memory in the snapshot, the VM's host has the agent freeze the file systems, and thaws them itself.
    const disk_attachments = disk === undefined ? undefined : { disk_attachment: { disk: { id: disk } } };
    const snapshot = { description: captureName(mark), persist_memorystate: false, disk_attachments };
    await add(context, `/vms/${id}/snapshots`, { snapshot });
  });
  const snapshot = await find();
  if (snapshot) return snapshot.id;
  throw new HostError('the engine could not take a snapshot of the VM', 'refused', SEE_EVENTS);
}

export async function removeCaptureSnapshot(context: Context): Promise<void> {
  const { mark, notes } = context.object;
  const { capturing: id } = notes;
  if (!id) return;
  await context.step('remove temporary snapshot', async () => {
    const snapshot = oursIn(await unlessMissing(untilSnapshotsUnlock(context, id)), mark);
    if (!snapshot) return;
    await untilSteady(context, id);
    await mergeSnapshot(context, id, snapshot);
  });
  await context.note({ capturing: undefined });
}

/** Returns the VM if the manifest does not declare it. A declared one is in the state that its own fields ask for. */
export async function checkCapture(
  context: Host & Pick<CheckContext<OvirtClient, unknown>, 'refuse'>,
  field: string,
  reference: unknown,
): Promise<Entity | undefined> {
  const vm = await checkName(context, [field], known(reference), async (name) =>
    choose(await listed(context, '/vms'), name, 'VM'),
  );
  if (!vm) return undefined;
  const refuse = (state: string, remedy: string) =>
    context.refuse({ path: [field], message: `oVirt cannot copy the VM ${vm.name} while it ${state}`, remedy });
  if (vm.status === 'suspended') refuse('is suspended', 'Start it in the engine first.');
  else if (await runsStateless(context, vm.id)) refuse('runs stateless', 'Stop it first.');
  else if (vm.status !== 'down' && (await previewOf(context, vm.id)))
    refuse('is previewing a snapshot', 'Commit or undo the preview in the engine first.');
  return vm;
}
