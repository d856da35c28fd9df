import type { SnapshotCapability } from '../../../../../sdk/index.ts';
import { HostError, UserError } from '../../../../../util/errors.ts';
import { add, type Host } from '../../../api/calls.ts';
import type { OvirtClient } from '../../../api/client.ts';
import type { Entity } from '../../../api/entity.ts';
import type { TrackedVm, VmNotes } from '../contexts.ts';
import { type Attachment, attachmentsOf, entryFor, notDeletedWith } from '../devices/disks.ts';
import { openMachine } from '../machine.ts';
import { untilSteady } from '../power.ts';
import type { VmSpec } from '../schema.ts';
import {
  dateOf,
  foreignPreview,
  labelOf,
  runsStateless,
  SEE_EVENTS,
  snapshotsOf,
  untilSnapshotsUnlock,
} from '../snapshots.ts';
import { canSnapshot, deleteSnapshot, effectsOf, revert } from './revert.ts';

const descriptionOf = (snapshot: Entity) => snapshot.text('description') ?? '';

/** A snapshot's name is its description. Those may repeat, and a part of the id then tells them apart. */
async function namedSnapshots(host: Host, vm: string) {
  const all = (await snapshotsOf(host, vm)).filter((one) => one.text('snapshot_type') === 'regular');
  return all
    .sort((a, b) => dateOf(a) - dateOf(b))
    .map((snapshot) => {
      const description = descriptionOf(snapshot);
      const repeats = all.some((other) => other !== snapshot && descriptionOf(other) === description);
      return { snapshot, name: repeats ? `${description}-${snapshot.id.slice(0, 8)}` : description };
    });
}

async function snapshotNamed(host: Host, vm: string, name: string): Promise<Entity | undefined> {
  return (await namedSnapshots(host, vm)).find((one) => one.name === name)?.snapshot;
}

async function existingSnapshot(host: Host, vm: string, name: string): Promise<Entity> {
  const snapshot = await snapshotNamed(host, vm, name);
  if (snapshot) return snapshot;
  throw new HostError(`the snapshot "${name}" has gone`, 'refused', 'Run "vmctl snapshot list".');
}

/** The disks that go with the VM. Any other could not be detached from it for as long as a snapshot held it. */
function ownDisks(all: readonly Attachment[], object: TrackedVm): Attachment[] {
  const others = notDeletedWith(all, object).filter(({ disk }) => !entryFor(object, disk)?.owned);
  return all.filter((one) => canSnapshot(one) && !others.includes(one));
}

async function checkCreate(host: Host, object: TrackedVm, id: string, name: string): Promise<string[]> {
  if ((await snapshotsOf(host, id)).some((one) => descriptionOf(one) === name))
    throw new UserError(`it has a snapshot "${name}" already`, 'Choose another name.');
  if (await runsStateless(host, id))
    throw new UserError('oVirt takes no snapshot of a VM that runs stateless', 'Stop it first.');
  const all = await attachmentsOf(host, id);
  const own = ownDisks(all, object);
  return all
    .filter((one) => !own.includes(one))
    .map(({ disk }) => `the snapshot leaves out the disk ${disk.name}, which is not the VM's own`);
}

async function checkRevert(host: Host, object: TrackedVm, id: string, name: string): Promise<string[]> {
  const { all, reverted, others } = await effectsOf(host, id, await existingSnapshot(host, id, name));
  for (const { snapshot, ties, isLater } of others)
    if (ties && !isLater)
      throw new UserError(
        `the engine would delete the disk ${ties.name}, which is in the ${labelOf(snapshot)} and not in this one`,
        'Delete that snapshot first, which keeps the present data.',
      );
  const own = ownDisks(all, object);
  return [
    ...others.flatMap(({ snapshot, isLater }) => (isLater ? `the later ${labelOf(snapshot)} is deleted` : [])),
    ...all.flatMap((one) => {
      if (!reverted.includes(one)) return `the disk ${one.disk.name} is not in the snapshot, and stays as it is`;
      return own.includes(one) ? [] : `the disk ${one.disk.name} goes back too, although it is not the VM's own`;
    }),
  ];
}

export const snapshots: SnapshotCapability<OvirtClient, VmSpec, VmNotes> = {
  async list(host, { id }) {
    return (await namedSnapshots(host, id))
      .filter(({ snapshot }) => snapshot.text('snapshot_status') !== 'locked')
      .map(({ name, snapshot }) => ({ name, createdAt: dateOf(snapshot) || undefined }));
  },

  async check(host, object, action, name) {
    const { id } = object;
    const preview = await foreignPreview(host, id, object);
    if (preview) throw new UserError(preview.message, preview.remedy);
    if (action === 'revert') return checkRevert(host, object, id, name);
    if (object.notes.reverting)
      throw new UserError('its revert to a snapshot was interrupted', 'Run that command again, or "vmctl apply".');
    if ((await host.client.get(`/vms/${id}`))?.status === 'suspended')
      throw new UserError(`oVirt cannot ${action} a snapshot while the VM is suspended`, 'Start it first.');
    return action === 'create' ? checkCreate(host, object, id, name) : [];
  },

  // Without memory in the snapshot, the VM's host has the agent freeze the file systems, and thaws them itself.
  async create(context, name) {
    const { id, object } = context;
    const vm = await untilSteady(context, id);
    const hasAgent = await (await openMachine(context, context)).agent?.();
    const own = ownDisks(await attachmentsOf(context, id), object).map(({ disk }) => ({ disk: { id: disk.id } }));
    // An attachment without a disk asks for none. Without any attachment, the engine takes all.
    const disk_attachments = { disk_attachment: own.length > 0 ? own : [{}] };
    const snapshot = { description: name, persist_memorystate: false, disk_attachments };
    const exists = async () => (await untilSnapshotsUnlock(context, id)).some((one) => descriptionOf(one) === name);
    await context.step('snapshot', async () => {
      if (!(await exists())) await add(context, `/vms/${id}/snapshots`, { snapshot });
      if (!(await exists())) throw new HostError('the engine could not finish the snapshot', 'refused', SEE_EVENTS);
    });
    return { quiesced: vm.status === 'up' && hasAgent === true };
  },

  revert: async (context, name) => revert(context, await existingSnapshot(context, context.id, name)),

  async delete(context, name) {
    await untilSteady(context, context.id);
    const snapshot = await snapshotNamed(context, context.id, name);
    if (snapshot) await deleteSnapshot(context, snapshot);
  },
};
