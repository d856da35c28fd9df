/** Checks an edit or a delete against the VM as it is now: its power, its snapshots and its protection. */

import { isReference, known } from '../../../../../sdk/index.ts';
import { defersRestart } from '../../../../../toolkit/machine/power/fields.ts';
import { refersTo } from '../../../../../toolkit/matching.ts';
import { isRecord, own } from '../../../../../util/json.ts';
import type { Entity } from '../../../api/entity.ts';
import { checkName, clusterOf, domainNamed } from '../../shared/names.ts';
import { protectionOf } from '../../shared/protection.ts';
import type { TrackedVm, VmCheckContext } from '../contexts.ts';
import { type Attachment, attachmentsOf, detachesLive, notDeletedWith } from '../devices/disks.ts';
import { checkDomainChange } from '../keep-data/inherited-disks.ts';
import { checkPlacement } from '../keep-data/placement.ts';
import { configOf, hasPendingSettings } from '../next-run.ts';
import { readVm } from '../read.ts';
import { isHotPluggable } from '../rules.ts';
import type { VmSpec } from '../schema.ts';
import { HARDWARE } from '../settings.ts';
import { cannotDetach, foreignPreview, snapshotsByDisk } from '../snapshots.ts';

/** What the engine refuses to change in each status, and what a guest that only resumes would not read. */
const FIXED_WHILE: Readonly<Record<string, readonly (keyof VmSpec)[]>> = {
  paused: ['interfaces', 'root_size'],
  suspended: ['interfaces', 'disks', 'cdrom', 'cloud_init', 'dns', 'dns_search'],
};

/** The changes that remove a device, and so cannot wait for the next run. */
function removalsIn({ spec, changed }: VmCheckContext): (keyof VmSpec)[] {
  const removes = { graphics: spec.graphics === 'none', tpm: spec.tpm === false };
  return (['graphics', 'tpm'] as const).filter((field) => changed(field) && removes[field]);
}

function refuseForStatus({ refuse }: VmCheckContext, { status }: Entity, field: keyof VmSpec): void {
  refuse({
    path: [field],
    message: `the ${field} of the VM cannot change while it is ${status}`,
    remedy: 'Start it in the engine first. It carries on where it stopped.',
  });
}

async function refuseIfInSnapshot(context: VmCheckContext, vm: Entity, disks: readonly Attachment[]): Promise<void> {
  if (disks.length === 0) return;
  const snapshots = await snapshotsByDisk(context, vm.id);
  for (const { disk } of disks) {
    const snapshot = snapshots.get(disk.id);
    if (snapshot) context.refuse(cannotDetach(disk, snapshot));
  }
}

export async function checkDelete(context: VmCheckContext, vm: Entity, object: TrackedVm): Promise<void> {
  const protection = protectionOf(vm);
  if (protection) context.refuse(protection);
  const preview = context.keeps && (await foreignPreview(context, vm.id, object));
  if (preview) context.refuse(preview);
  const kept = notDeletedWith(await attachmentsOf(context, vm.id), object).filter(
    ({ disk }) => !context.leaving.has(disk.id),
  );
  await refuseIfInSnapshot(context, vm, kept);
}

async function checkDisks(context: VmCheckContext, vm: Entity, object: TrackedVm): Promise<void> {
  const { spec, leaving, refuse } = context;
  const wanted = known(spec.disks)?.map((entry) => known(entry));
  const isDropped = (disk: Entity) =>
    object.formerSpecs.some(({ disks }) => disks.some((entry) => refersTo(entry.disk, disk))) &&
    (leaving.has(disk.id) || wanted?.every((entry) => isReference(entry?.disk) && !refersTo(entry.disk, disk)));
  const dropped = (await attachmentsOf(context, vm.id)).filter(({ disk }) => isDropped(disk));
  await refuseIfInSnapshot(context, vm, dropped);
  if (vm.status === 'paused' && dropped.some(detachesLive)) refuseForStatus(context, vm, 'disks');
  const at = wanted?.findIndex((entry) => entry?.interface === 'virtio_scsi') ?? -1;
  if (at >= 0 && (await configOf(context, vm, true)).text('virtio_scsi/enabled') === 'false')
    refuse({
      path: ['disks', at],
      message: 'the VM has no virtio_scsi controller',
      remedy: 'Write "interface: virtio", or enable VirtIO-SCSI in the engine and restart the VM.',
    });
}

async function warnOfWaiting(context: VmCheckContext, vm: Entity, object: TrackedVm): Promise<void> {
  const { spec, changed } = context;
  const isSuspended = vm.status === 'suspended';
  if (vm.status === 'down' || !(isSuspended || defersRestart(spec))) return;
  const seen = await readVm(context, vm, object);
  const waits = (field: (typeof HARDWARE)[number]) => {
    const [before, after]: unknown[] = [seen.values[field], spec[field]];
    if (field !== 'topology' || !isRecord(before) || !isRecord(after))
      return !isHotPluggable({ path: [field], before, after }, seen);
    return before.cores !== after.cores || before.threads !== after.threads;
  };
  const atOnce = [...removalsIn(context), ...(spec.instance_type ? [] : ['instance_type'])];
  for (const field of HARDWARE.filter((one) => changed(one) && !atOnce.includes(one) && (isSuspended || waits(one)))) {
    const remedy = isSuspended
      ? 'It is suspended, and its saved memory is kept. Restart it when that suits.'
      : 'Restart it when that suits, or remove restart_policy.';
    context.warn({ path: [field], message: `the new ${field} waits for the VM's next run`, remedy });
  }
}

export async function checkUpdate(context: VmCheckContext, vm: Entity, object: TrackedVm): Promise<void> {
  const { changed } = context;
  const fixed = (own(FIXED_WHILE, vm.status ?? '') ?? []).filter((field) => changed(field));
  for (const field of vm.status === 'suspended' ? [...fixed, ...removalsIn(context)] : fixed)
    refuseForStatus(context, vm, field);
  if (changed('disks')) await checkDisks(context, vm, object);
  if (changed('placement')) await checkPlacement(context, vm);
  const domain =
    changed('storage_domain') &&
    (await checkName(context, ['storage_domain'], context.spec.storage_domain, async (name) =>
      domainNamed(context, name, await clusterOf(context, vm)),
    ));
  if (domain) await checkDomainChange(context, vm, object, domain);
  if (changed('cdrom') && (await hasPendingSettings(context, vm)))
    context.warn({
      path: ['cdrom'],
      message:
        "a CD change drops the settings that others left for the VM's next run, except for its CPUs, memory, firmware, boot order, display and custom properties",
      remedy: 'If there are any, restart it first.',
    });
  await warnOfWaiting(context, vm, object);
}
