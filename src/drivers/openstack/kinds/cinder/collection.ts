import * as z from 'zod';
import { parseMark } from '../../../../sdk/index.ts';
import { listOf } from '../../../../transport/reply.ts';
import { type Collection, fetchExisting, type Host, type Item, text } from '../../api/collection.ts';
import { waitFor } from '../../api/waits.ts';
import { MARK_KEY, madeFrom, SNAPSHOT_KEY, TRASH_KEY } from '../shared/ownership.ts';

const volume = z.object({
  id: z.string(),
  name: text,
  description: text,
  status: z.string(),
  size: z.number(),
  volume_type: text,
  availability_zone: text,
  bootable: text,
  multiattach: z.boolean().default(false),
  metadata: z.record(z.string(), z.string()).default({}),
  attachments: listOf(z.object({ server_id: text, device: text })),
  volume_image_metadata: z.object({ image_id: text, image_name: text }).nullish(),
});

export type Volume = z.output<typeof volume>;

export const volumes: Collection<Volume> = {
  what: 'volume',
  service: 'Cinder',
  path: 'volumes',
  one: 'volume',
  many: 'volumes',
  item: volume,
  detailed: true,
  markOf: ({ metadata }) => parseMark(metadata[MARK_KEY]),
  labelOf: ({ metadata }) => metadata[TRASH_KEY],
  isInternal: ({ metadata }) => SNAPSHOT_KEY in metadata,
  // After error_deleting, part of the data may be gone.
  isBeingDeleted: ({ status }) => status.endsWith('deleting'),
};

/** How the address of a volume ends if a server declares it inline. */
export const BOOT_VOLUME = '.boot_volume';

/** The image that it was made from. */
export function volumeImageId({ volume_image_metadata, metadata }: Volume): string | undefined {
  return madeFrom(volume_image_metadata?.image_id, metadata);
}

const snapshot = z.object({
  id: z.string(),
  name: text,
  volume_id: z.string(),
  status: z.string(),
  size: z.number().default(0),
  created_at: text,
  metadata: z.record(z.string(), z.string()).default({}),
});

export type VolumeSnapshot = z.output<typeof snapshot>;

export const snapshots: Collection<VolumeSnapshot> = {
  what: 'snapshot',
  service: 'Cinder',
  path: 'snapshots',
  one: 'snapshot',
  many: 'snapshots',
  item: snapshot,
};

export const volumeTypes: Collection<Item> = {
  what: 'volume type',
  service: 'Cinder',
  path: 'types',
  one: 'volume_type',
  many: 'volume_types',
  item: z.object({ id: z.string(), name: text }),
};

export function isAttachedTo({ attachments }: Volume, serverId: string | undefined): boolean {
  return attachments.some(({ server_id }) => server_id === serverId);
}

export function isBusy({ status }: Volume): boolean {
  return !/^(available|in-use|error)/.test(status);
}

export function idleVolume(host: Host, id: string): Promise<Volume> {
  return waitFor(host, () => fetchExisting(host, volumes, id).then((found) => !isBusy(found) && found));
}
