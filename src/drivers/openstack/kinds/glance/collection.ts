import * as z from 'zod';
import { formatMark, type Mark, parseMark } from '../../../../sdk/index.ts';
import { listOf } from '../../../../transport/reply.ts';
import { GiB } from '../../../../util/units.ts';
import { type Collection, type Host, pathOf, text } from '../../api/collection.ts';
import { MARK_KEY, SNAPSHOT_KEY, TRASH_KEY } from '../shared/ownership.ts';

/** The token has its own property: Glance filters by whole values, and the mark changes with the address. */
export const TOKEN_KEY = `${MARK_KEY}_token`;

export function markProperties(mark: Mark): Record<string, string> {
  return { [MARK_KEY]: formatMark(mark), [TOKEN_KEY]: mark.token };
}

/** How the name of the volume and of the image starts that a revert makes on its way. */
export const COPY_PREFIX = 'vmctl-revert-';

/** Loose, because an image's custom properties are top-level keys beside Glance's own fields. */
const image = z.looseObject({
  id: z.string(),
  name: text,
  status: z.string(),
  owner: text,
  visibility: text,
  disk_format: text,
  size: z.number().nullish(),
  virtual_size: z.number().nullish(),
  created_at: text,
  min_disk: z.number().default(0),
  min_ram: z.number().default(0),
  tags: listOf(z.string()),
  os_hash_algo: text,
  os_hash_value: text,
});

export type GlanceImage = z.output<typeof image>;
export type ImageNeeds = Pick<GlanceImage, 'min_disk' | 'min_ram' | 'size' | 'virtual_size'>;

/** The size of the smallest disk that the image can be written to. */
export function diskBytesFor({ min_disk, size, virtual_size }: ImageNeeds): number {
  return Math.max(min_disk * GiB, size ?? 0, virtual_size ?? 0);
}

/** Whether it is a snapshot that vmctl made. Images inherit properties from a server's own, so the name must match too. */
export function isOurImage(item: GlanceImage): boolean {
  return item[SNAPSHOT_KEY] === item.name;
}

/** Somebody has protected it, or a state has imported it. */
export function isClaimed(item: GlanceImage): boolean {
  return item.protected === true || !!images.markOf?.(item);
}

export const images: Collection<GlanceImage> = {
  what: 'image',
  service: 'Glance',
  path: 'images',
  many: 'images',
  item: image,
  ownFilter: (owner) => ({ owner }),
  // Without "eq:", Glance would read the "debian:" of "debian:12" as an operator.
  byName: (name) => ({ name: `eq:${name}` }),
  byToken: (token) => ({ [TOKEN_KEY]: token }),
  markOf: (item) => parseMark(String(item[MARK_KEY])),
  labelOf: (item) => item[TRASH_KEY]?.toString(),
  isInternal: (item) => isOurImage(item) || item.name.startsWith(COPY_PREFIX),
};

export function patch({ client }: Host, id: string, set: object, unset: readonly string[] = []): Promise<unknown> {
  const path = (key: string) => `/${key.replaceAll('~', '~0').replaceAll('/', '~1')}`;
  const json = [
    ...Object.entries(set).map(([key, value]) => ({ op: 'add', path: path(key), value })),
    ...unset.map((key) => ({ op: 'remove', path: path(key) })),
  ];
  client.names.delete(`${images.path} ${id}`);
  const headers = { 'content-type': 'application/openstack-images-v2.1-json-patch' };
  return client.call('Glance', 'PATCH', pathOf(images, id), { json, headers, repeatable: unset.length === 0 });
}
