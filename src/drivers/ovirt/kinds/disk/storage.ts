/** Making, changing and removing a disk. Each of these is safe to repeat. */

import type { Mark } from '../../../../sdk/index.ts';
import type { Image } from '../../../../toolkit/images/image.ts';
import { UserError } from '../../../../util/errors.ts';
import { add, change, type Host, remove, removed, sound, unlocked, until } from '../../api/calls.ts';
import type { Entity, Fields } from '../../api/entity.ts';
import { clustersOf, domainsOf, matching } from '../shared/names.ts';
import { createTemporaryVm, removeTemporaryVm, temporaryVmPath } from '../shared/temporary-vm.ts';
import { usersOfDisk } from '../shared/users.ts';
import { endTransfer, unfinishedTransfer } from './transfer.ts';

export interface Layout {
  readonly format?: 'qcow2' | 'raw';
  readonly sparse?: boolean;
}

export interface DiskRequest extends Layout {
  readonly id: string;
  readonly alias: string;
  readonly description: string;
  readonly domain: Entity;
  readonly size?: number;
  readonly shareable?: boolean;
  readonly image?: Image;
}

export const ISO_REMEDY = 'Undo the change, or upload it again with a source and --replace.';

export const isBlock = (domain: Entity) => ['iscsi', 'fcp'].includes(domain.text('storage/type') ?? '');

/** Sparse wherever the storage allows it. A preallocated qcow2 exists only for incremental backup. */
export function layoutFields({ format, sparse }: Layout, domain: Entity): Fields {
  const cow = format !== 'raw';
  return {
    format: cow ? 'cow' : 'raw',
    sparse: sparse ?? (cow || !isBlock(domain)),
    backup: cow && sparse === false ? 'incremental' : undefined,
  };
}

function diskFields(request: DiskRequest): Fields {
  const { id, alias, description, domain, size, shareable, image } = request;
  const blankFormat = request.format ?? (shareable ? 'raw' : 'qcow2');
  const format = image ? (image.format === 'qcow2' ? 'qcow2' : 'raw') : blankFormat;
  const layout = layoutFields({ format, sparse: request.sparse }, domain);
  return {
    ...{ id, alias, description, shareable, ...layout },
    content_type: image?.format === 'iso' ? 'iso' : undefined,
    // A disk for an upload must have the image's size. It is grown afterwards.
    provisioned_size: image ? image.virtualBytes : size,
    initial_size: image && layout.sparse && isBlock(domain) ? image.fileBytes : undefined,
    storage_domains: { storage_domain: { id: domain.id } },
  };
}

/** Engines before 4.5.2 do not refuse a second disk with the same id, so it is looked for first. */
export async function ensureDisk(host: Host, request: DiskRequest): Promise<string> {
  const exists = await host.client.get(`/disks/${request.id}`);
  return exists ? exists.id : add(host, '/disks', { disk: diskFields(request) });
}

/** Waits for the disk to unlock after a transfer. Returns undefined if the engine removed it after a failed upload. */
export async function afterTransfer(host: Host, id: string): Promise<Entity | undefined> {
  return until(host, `/disks/${id}`, ({ status }, isLate) => status === 'ok' || (status === 'illegal' && isLate));
}

export async function removeDisk(host: Host, id: string, notedTransfer: string | undefined): Promise<void> {
  const transfer = await unfinishedTransfer(host, id, notedTransfer);
  if (transfer) {
    await endTransfer(host, transfer.id, 'cancel');
    await afterTransfer(host, id);
  }
  if (!(await unlocked(host, `/disks/${id}`))) return;
  await remove(host, `/disks/${id}`);
  await removed(host, `/disks/${id}`);
}

export async function holderOf(host: Host, disk: Entity): Promise<Entity | undefined> {
  return (await usersOfDisk(host, disk.id, false))[0];
}

export async function domainOf(host: Host, disk: Entity): Promise<Entity | undefined> {
  return matching(await domainsOf(host), disk.link('storage_domains/storage_domain'))[0];
}

/** Before 4.4, a disk can be edited only as the attachment of a VM, so an unattached disk gets a temporary VM. */
async function editThroughVm(host: Host, disk: Entity, fields: Fields, mark: Mark): Promise<void> {
  const holder = await holderOf(host, disk);
  if (!holder) {
    const domain = await domainOf(host, disk);
    const cluster = (await clustersOf(host)).find((one) => one.link('data_center') === domain?.link('data_center'));
    if (!cluster) throw new UserError('its data center has no cluster', 'oVirt 4.3 needs one to edit a disk.');
    await createTemporaryVm(host, mark, cluster.id, { disk: { id: disk.id } });
  }
  const path = holder ? `/vms/${holder.id}` : temporaryVmPath(mark);
  await until(host, path, ({ status }) => ['up', 'down', 'paused', 'suspended'].includes(status ?? ''));
  await change(host, 'PUT', `${path}/diskattachments/${disk.id}`, { disk_attachment: { disk: fields } });
}

/**
 * Waits until the disk shows a change. That happens some time after the engine accepts it, and a failed task just
 * unlocks the disk.
 */
export async function untilChanged(
  host: Host,
  id: string,
  what: string,
  shows: (disk: Entity) => boolean,
): Promise<void> {
  const disk = await until(host, `/disks/${id}`, (one, isLate) => one.status !== 'locked' && (shows(one) || isLate));
  if (!disk || !shows(disk))
    throw new UserError(`the disk did not ${what}`, "See the engine's events, and the free space.");
}

export function untilGrown(host: Host, id: string, size: number): Promise<void> {
  return untilChanged(host, id, 'grow', (disk) => (disk.number('provisioned_size') ?? 0) >= size);
}

export async function editDisk(
  host: Host,
  id: string,
  mark: Mark,
  wanted: { alias?: string; description?: string; size?: number },
) {
  const disk = await sound(host, `/disks/${id}`, 'the disk');
  const { alias, description, size = 0 } = wanted;
  const fields = {
    alias: alias === disk.name ? undefined : alias,
    description: description === disk.text('description') ? undefined : description,
    provisioned_size: size > (disk.number('provisioned_size') ?? 0) ? size : undefined,
  };
  try {
    if (Object.values(fields).every((value) => value === undefined)) return;
    if (disk.text('content_type') === 'iso') throw new UserError('oVirt cannot edit an ISO', ISO_REMEDY);
    if (host.client.old) await editThroughVm(host, disk, fields, mark);
    else await change(host, 'PUT', `/disks/${id}`, { disk: fields });
    await untilGrown(host, id, size);
  } finally {
    if (host.client.old && !host.signal.aborted) await removeTemporaryVm(host, mark);
  }
}
