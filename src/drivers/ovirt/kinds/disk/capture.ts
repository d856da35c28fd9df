/** A disk from a VM's. The engine copies a disk out of a snapshot only by cloning the VM, so a clone is taken apart. */

import {
  type CreateContext,
  type ExpandTools,
  known,
  type Mark,
  type Planned,
  type Reference,
  type StepContext,
} from '../../../../sdk/index.ts';
import { UserError } from '../../../../util/errors.ts';
import { formatSize } from '../../../../util/units.ts';
import { add, type Host, listed, remove, removeWithDisks, sound, unlocked } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { captureName, removeCaptureSnapshot, takeCaptureSnapshot } from '../shared/capture.ts';
import { withMark } from '../shared/marks.ts';
import { domainNamed, idOf, matching, WrongName } from '../shared/names.ts';
import { attachmentsOf, bootDisk, roleOf } from '../vm/devices/disks.ts';
import type { VmSpec } from '../vm/schema.ts';
import { moveDisk } from './move.ts';
import type { DiskNotes, DiskSpec } from './schema.ts';
import { editDisk } from './storage.ts';

/** The role of a further disk from a template. */
const INHERITED = /^disk\d+$/;

/** Returns the id or name of the disk that `from_disk` means in a declared VM's `disks`. */
export function expandCapture(spec: Planned<DiskSpec>, { refuse, target }: ExpandTools): Planned<DiskSpec>['from_id'] {
  const { from_machine, from_disk } = spec;
  if (from_machine === undefined) {
    if (from_disk !== undefined)
      refuse({ path: ['from_disk'], message: 'from_disk needs from_machine', remedy: 'Add it, or remove from_disk.' });
    return undefined;
  }
  for (const field of ['source', 'format', 'sparse', 'shareable'] as const)
    if (spec[field] !== undefined && !(field === 'shareable' && spec.shareable === false))
      refuse({ path: [field], message: `${field} cannot be used with from_machine`, remedy: `Remove ${field}.` });
  const vm = target(from_machine)?.spec as Planned<VmSpec> | undefined;
  const entries = known(vm?.disks)?.map((entry) => known(entry));
  if (typeof from_disk !== 'string' || !entries?.every((entry) => typeof entry?.name === 'string')) return undefined;
  const entry = entries.find((one) => one?.name === from_disk);
  if (!entry && from_disk !== 'root' && !(vm?.template && INHERITED.test(from_disk)))
    refuse({
      path: ['from_disk'],
      message: `the VM has no disk "${from_disk}"`,
      remedy: `Choose from: ${[...new Set(['root', ...entries.map((one) => one?.name)])].join(', ')}.`,
    });
  return known(entry?.disk)?.$to;
}

export async function sourceDisk(
  host: Host,
  vm: string,
  { from_disk = 'root', from_id = from_disk, size }: Pick<DiskSpec, 'from_disk' | 'from_id' | 'size'>,
): Promise<Entity> {
  const attachments = await attachmentsOf(host, vm);
  const all = attachments.map(({ disk }) => disk);
  const disk =
    matching(all, from_id)[0] ??
    (from_disk === 'root' ? bootDisk(attachments)?.disk : undefined) ??
    all.find((one) => roleOf(one) === from_disk);
  if (!disk)
    throw new WrongName(
      `the VM has no disk "${from_disk}"`,
      `Its disks are: ${all.map(({ name }) => name).join(', ') || 'none'}.`,
    );
  if (disk.flag('shareable') || disk.text('storage_type') === 'lun')
    throw new WrongName(`oVirt takes no snapshot of ${disk.name}, a shareable disk or a LUN`, 'Choose another disk.');
  const least = disk.number('provisioned_size') ?? 0;
  if (size !== undefined && size < least)
    throw new WrongName(`size is less than the ${formatSize(least)} of ${disk.name}`, 'Leave size out.');
  return disk;
}

export async function cloneFor(host: Host, mark: Mark): Promise<Entity | undefined> {
  return matching(await listed(host, '/vms'), captureName(mark))[0];
}

/** Until the copy's id has been recorded, it stays attached to the clone and is deleted with it. */
export async function removeClone(context: StepContext<OvirtClient, DiskSpec, DiskNotes>): Promise<void> {
  const { id, mark, notes } = context.object;
  if (!notes.capturing) return;
  await context.step('remove temporary clone', async () => {
    const clone = await cloneFor(context, mark);
    const path = `/vms/${clone?.id}`;
    if (!clone || !(await unlocked(context, path))) return;
    if ((await attachmentsOf(context, clone.id)).some(({ disk }) => disk.id === id))
      await remove(context, `${path}/diskattachments/${id}?detach_only=true`);
    await removeWithDisks(context, path);
  });
  await removeCaptureSnapshot(context);
}

type Context = CreateContext<OvirtClient, DiskSpec, DiskNotes>;

async function copyOf(context: Context, machine: Reference): Promise<string> {
  const { spec, object } = context;
  const source = await sound(context, `/vms/${await idOf(context, '/vms', machine, 'VM')}`, 'the VM');
  const snapshot = await takeCaptureSnapshot(context, source.id, (await sourceDisk(context, source.id, spec)).id);
  const vm = {
    name: captureName(object.mark),
    comment: 'The next vmctl apply removes this VM.',
    cluster: { id: source.link('cluster') },
    snapshots: { snapshot: { id: snapshot } },
    ...{ initialization: {}, delete_protected: false, high_availability: { enabled: false } },
  };
  await context.step('temporary clone', async () => {
    if (!(await cloneFor(context, object.mark))) await add(context, '/vms', { vm });
  });
  context.progress(`copying the disk of ${source.name}`);
  return context.make('create', async () => {
    const clone = await cloneFor(context, object.mark);
    const isWhole = clone && (await unlocked(context, `/vms/${clone.id}`));
    const [copy] = isWhole ? await attachmentsOf(context, clone.id) : [];
    if (copy) return copy.disk.id;
    throw new UserError('the engine could not copy the disk', "See the engine's events, and the free space.");
  });
}

export async function capture(context: Context): Promise<void> {
  const { spec, object } = context;
  const id = object.id ?? (spec.from_machine && (await copyOf(context, spec.from_machine)));
  if (!id) throw new UserError('its copy was interrupted', 'Put from_machine back, or use --replace.');
  const description = withMark(spec.description, object.mark, id);
  await context.step('mark', () =>
    editDisk(context, id, object.mark, { alias: spec.name, description, size: spec.size }),
  );
  await removeClone(context);
  await context.step('move', async () => moveDisk(context, id, await domainNamed(context, spec.storage_domain)));
}
