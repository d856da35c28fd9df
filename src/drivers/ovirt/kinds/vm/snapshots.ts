/** Reads a VM's snapshots. The engine refuses to detach a disk that is part of one. */

import type { Problem } from '../../../../sdk/index.ts';
import { HostError } from '../../../../util/errors.ts';
import { poll } from '../../../../util/wait.ts';
import { GRACE_MS, type Host, listed, remove, unlocked } from '../../api/calls.ts';
import type { Entity } from '../../api/entity.ts';
import { unlessMissing } from '../../api/faults.ts';
import { isTemporary } from '../shared/users.ts';
import type { TrackedVm } from './contexts.ts';
import { untilSteady } from './power.ts';

export const SEE_EVENTS = "See the engine's events, and run the command again.";

const entriesOf = (host: Host, vm: string) => listed(host, `/vms/${vm}/snapshots`);

/**
 * The list also holds the engine's own entries: the active state, that of a stateless run, and the next run's settings.
 * A temporary snapshot belongs to the template or disk that is copied from it.
 */
export async function snapshotsOf(host: Host, vm: string): Promise<Entity[]> {
  return (await entriesOf(host, vm)).filter(
    (one) => ['regular', 'preview'].includes(one.text('snapshot_type') ?? '') && !isTemporary(one.text('description')),
  );
}

export async function hasNextRunSnapshot(host: Host, vm: string): Promise<boolean> {
  return (await entriesOf(host, vm)).some(
    (one) => one.text('snapshot_type') !== 'regular' && one.text('description') === 'Next Run configuration snapshot',
  );
}

export const labelOf = (snapshot: Entity) => `snapshot "${snapshot.text('description') ?? ''}" (${snapshot.id})`;

export const dateOf = (snapshot: Entity) => Date.parse(snapshot.text('date') ?? '') || 0;

const isStateless = (entry: Entity) => entry.text('snapshot_type') === 'stateless';

export const runsStateless = async (host: Host, vm: string) => (await entriesOf(host, vm)).some(isStateless);

export async function previewOf(host: Host, vm: string): Promise<Entity | undefined> {
  return (await entriesOf(host, vm)).find((one) => one.text('snapshot_status') === 'in_preview');
}

/** A preview that is not part of a revert by vmctl. Only its author knows whether it is to stay. */
export async function foreignPreview(host: Host, vm: string, { notes }: TrackedVm): Promise<Problem | undefined> {
  const snapshot = await previewOf(host, vm);
  if (!snapshot || snapshot.id === notes.reverting?.snapshot) return undefined;
  const remedy = 'Commit or undo the preview in the engine first.';
  return { path: [], message: `the VM is previewing the ${labelOf(snapshot)}`, remedy };
}

/** Waits for the engine's work on the VM's snapshots, and returns its entries. */
export function untilSnapshotsUnlock(host: Host, vm: string): Promise<Entity[]> {
  const probe = async () => {
    await unlocked(host, `/vms/${vm}`);
    const entries = await host.client.list(`/vms/${vm}/snapshots`);
    return entries.every((one) => one.text('snapshot_status') !== 'locked') && entries;
  };
  return poll(probe, { signal: host.signal });
}

export async function mergeSnapshot(host: Host, vm: string, snapshot: Entity): Promise<void> {
  await remove(host, `/vms/${vm}/snapshots/${snapshot.id}`);
  if ((await untilSnapshotsUnlock(host, vm)).some(({ id }) => id === snapshot.id))
    throw new HostError(`the engine could not merge the ${labelOf(snapshot)}`, 'refused', SEE_EVENTS);
}

/**
 * For a VM that is off. After a stateless run the engine puts its disks and settings back, which would also undo any
 * edit that came first.
 */
export async function untilAtRest(host: Host, vm: string): Promise<Entity> {
  const end = Date.now() + GRACE_MS;
  const probe = async () => {
    if (!(await untilSnapshotsUnlock(host, vm)).some(isStateless)) return true;
    if (Date.now() < end) return false;
    const remedy = "See the engine's events. It tries again when the VM is started.";
    throw new HostError('the engine has not cleaned up after the stateless run of the VM', 'refused', remedy);
  };
  await poll(probe, { signal: host.signal });
  return untilSteady(host, vm);
}

export async function disksIn(host: Host, vm: string, snapshot: Entity): Promise<string[]> {
  const disks = await unlessMissing(listed(host, `/vms/${vm}/snapshots/${snapshot.id}/disks`));
  return (disks ?? []).map(({ id }) => id);
}

/** Returns one of the snapshots of each disk that has any, by the id of the disk. */
export async function snapshotsByDisk(host: Host, vm: string): Promise<Map<string, Entity>> {
  const found = new Map<string, Entity>();
  for (const snapshot of await snapshotsOf(host, vm))
    for (const id of await disksIn(host, vm, snapshot)) found.set(id, snapshot);
  return found;
}

export function cannotDetach(disk: Entity, snapshot: Entity): Problem {
  return {
    path: ['disks'],
    message: `the disk ${disk.name} is part of the ${labelOf(snapshot)}, so it cannot be detached from the VM`,
    remedy: "Delete that disk's snapshots in the engine first, which keeps its present data.",
  };
}
