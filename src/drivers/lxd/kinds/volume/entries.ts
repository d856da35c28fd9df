import * as z from 'zod';
import { type Reference, reference, referenceTo, size, type Tracked } from '../../../../sdk/index.ts';
import { unlessForbidden } from '../../api/errors.ts';
import { asUser } from '../instance/users.ts';
import { pools } from '../pool.ts';
import { bytesIn, compact, configField, lxdSize, pick } from '../shared/config.ts';
import { creationOf, entitySchema, memberOf } from '../shared/entity.ts';
import { Entries } from '../shared/entries.ts';
import { snapshotsAndBackups } from '../shared/extras.ts';
import { descriptionField, projectField, spacedName, targetField } from '../shared/fields.ts';
import { poolLocks } from '../shared/locks.ts';
import type { EntryNotes } from '../shared/notes.ts';
import { nameIn, plannedName } from '../shared/scope.ts';
import { volumeUsers } from './users.ts';

export const schema = z.strictObject({
  name: spacedName.describe('Its name in the pool.'),
  pool: reference('lxd.pool').optional().describe('Its pool. Defaults to the one named default.'),
  content_type: z.enum(['filesystem', 'block']).default('filesystem').describe('Only VMs can attach a block volume.'),
  size: size.optional().describe('Its quota, or the size of a block volume. It can grow, but not shrink.'),
  description: descriptionField,
  config: configField('snapshots.schedule'),
  project: projectField,
  target: targetField,
});

export type Spec = z.output<typeof schema> & { pool: Reference };

export type VolumeNotes = EntryNotes & {
  /** During a move between the members of a cluster: the one that has the data. The other may have a copy. */
  member?: string;
};

export type TrackedVolume = Tracked<Spec, VolumeNotes>;

const reply = entitySchema.extend({ content_type: z.string().default('filesystem') });

export const volumes: Entries<Spec, z.output<typeof reply>> = new Entries<Spec, z.output<typeof reply>>({
  reply,
  feature: 'storage.volumes',
  path: (pool) => ['storage-pools', pool, 'volumes', 'custom'],
  parent: {
    of: ({ pool }) => plannedName(pool),
    all: async (host) => (await pools.all(host)).map(({ name }) => name),
  },
  nameOf: ({ name }) => name,
  isEntry: ({ name }) => !name.includes('/'),
  configOf: (spec) => compact({ ...spec.config, size: spec.size === undefined ? undefined : lxdSize(spec.size) }),
  createBody: ({ name, content_type }) => ({ name, type: 'custom', content_type }),
  read: (entity, { parent }) => ({
    values: {
      name: entity.name,
      pool: referenceTo(parent),
      content_type: entity.content_type as Spec['content_type'],
      size: bytesIn(entity.config.size) ?? null,
      config: pick(entity.config, (key) => !/^(size|volatile\..*|user\.vmctl(\..*)?)$/.test(key)),
      target: memberOf(entity),
    },
    attributes: { created_at: creationOf(entity) },
  }),
  users: async (entity, { host, project, parent }) => (await volumeUsers(host, entity, project, parent)).map(asUser),
  isAmong: ({ devices }, { name, pool }) =>
    Object.values(devices).some((device) => device.source === name && device.pool === nameIn(pool)),
  locks: (host, { pool }) => poolLocks(host, nameIn(pool)),
  // A new volume also takes the `volume.*` keys of its pool.
  isFilledIn: async (key, _, { pool }, host) =>
    /^(size|block\.(filesystem|mount_options))$/.test(key) ||
    ((await unlessForbidden(pools.all(host))) ?? []).some(
      ({ name, config }) => name === nameIn(pool) && `volume.${key}` in config,
    ),
  extras: ({ config }, { id, spec }, host) =>
    snapshotsAndBackups(host, { route: volumes.routeTo(host, spec), id: `volume:${id}`, config }),
});
