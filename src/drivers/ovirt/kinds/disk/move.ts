/** Moves and copies of disks between storage domains. The engine makes them, also under a running VM. */

import type { CheckContext } from '../../../../sdk/index.ts';
import { formatSize } from '../../../../util/units.ts';
import { act, type Host, sound } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { Fault } from '../../api/faults.ts';
import { bookingsOf } from '../shared/room.ts';
import { bytesOf } from '../shared/trash.ts';
import { previewOf, runsStateless } from '../vm/snapshots.ts';
import { isBlock, untilChanged } from './storage.ts';

type Mover = Host & { progress(text: string): void };
type Check = Host & Pick<CheckContext<OvirtClient, unknown>, 'refuse'>;

const path = ['storage_domain'];

/** A template's disk can have a copy on several domains. */
export const isOn = (disk: Entity, domain: Entity) => disk.links('storage_domains/storage_domain').includes(domain.id);

/** Waits first for a move that a killed run has left going, wherever that leads. */
async function send(context: Mover, action: 'move' | 'copy', id: string, target: Entity): Promise<void> {
  const read = () => sound(context, `/disks/${id}`, 'the disk');
  const disk = await read();
  if (isOn(disk, target)) return;
  context.progress(`${action === 'move' ? 'moving' : 'copying'} ${disk.name} to ${target.name}`);
  await act(context, `/disks/${id}/${action}`, { storage_domain: { id: target.id } }).catch(async (error: unknown) => {
    // Another VM of the same template may have asked for the same copy.
    if (!(error instanceof Fault) || !isOn(await read(), target)) throw error;
  });
  await untilChanged(context, id, `${action} to ${target.name}`, (now) => isOn(now, target));
}

export const moveDisk = (context: Mover, id: string, target: Entity) => send(context, 'move', id, target);

export const copyTemplateDisk = (context: Mover, id: string, target: Entity) => send(context, 'copy', id, target);

/** Block storage cannot hold a sparse raw disk, so the engine allocates all of it there. */
function bytesOn(target: Entity, disk: Entity): number {
  const staysSparse = disk.flag('sparse') && (disk.text('format') === 'cow' || !isBlock(target));
  return staysSparse ? bytesOf([disk]) : Math.max(bytesOf([disk]), disk.number('provisioned_size') ?? 0);
}

/** Counts each disk once, together with all else that the plan sends to the domain. */
export async function checkSpace(context: Check, disks: readonly Entity[], target: Entity): Promise<void> {
  const booked = await bookingsOf(context);
  const counted = await context.once(`disks for ${target.id}`, async () => new Set<string>());
  const arriving = disks.filter((disk) => !isOn(disk, target) && !counted.has(disk.id));
  for (const disk of arriving) {
    counted.add(disk.id);
    booked.set(target.id, (booked.get(target.id) ?? 0) + bytesOn(target, disk));
  }
  const [needed = 0, free = Infinity] = [booked.get(target.id), target.number('available')];
  if (arriving.length > 0 && needed > free)
    context.refuse({
      path,
      message: `the storage domain ${target.name} has ${formatSize(free)} free, and this plan moves ${formatSize(needed)} to it`,
      remedy: 'Free some space there, or choose another.',
    });
}

/** A move under a running VM starts with a snapshot. */
async function obstacleIn(host: Host, vm: Entity, disk: Entity): Promise<readonly [string, string] | undefined> {
  if (await previewOf(host, vm.id)) return ['is previewing a snapshot', 'Commit or undo the preview in the engine'];
  if (vm.status === 'down') return undefined;
  if (vm.status === 'suspended') return ['is suspended', 'Start it in the engine'];
  const isLiveCapable =
    !disk.flag('shareable') && disk.text('content_type') !== 'iso' && !(await runsStateless(host, vm.id));
  return isLiveCapable
    ? undefined
    : ['runs, since oVirt moves no shareable disk, ISO or disk of a stateless VM live', 'Stop it'];
}

/** `users` are the VMs that have the disk. */
export async function checkMove(context: Check, disk: Entity, users: readonly Entity[], target: Entity): Promise<void> {
  if (isOn(disk, target)) return;
  if (disk.flag('shareable') && disk.flag('sparse') && isBlock(target))
    context.refuse({
      path,
      message: 'block storage cannot take a disk that is both shareable and sparse',
      remedy: 'Choose a domain on file storage.',
    });
  for (const vm of users) {
    const [why, remedy] = (await obstacleIn(context, vm, disk)) ?? [];
    if (why)
      context.refuse({
        path,
        message: `${disk.name} cannot move while the VM ${vm.name} ${why}`,
        remedy: `${remedy} first.`,
      });
  }
  await checkSpace(context, [disk], target);
}
