import * as z from 'zod';
import { defineKind, growOnly, type Reference, reference, referenceTo, size } from '../../../sdk/index.ts';
import type { LxdClient } from '../api/client.ts';
import { pools } from './pool.ts';
import { checkMembers } from './shared/cluster.ts';
import { bytesIn, compact, configField, expandConfig, lxdSize, pick } from './shared/config.ts';
import { entitySchema, memberOf } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { descriptionField, objectName, projectField, targetField } from './shared/fields.ts';
import { poolLocks } from './shared/locks.ts';
import type { EntryNotes } from './shared/notes.ts';
import { claimWithin, nameIn, plannedName } from './shared/scope.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name in the pool.'),
  pool: reference('lxd.pool').optional().describe('Its pool. Defaults to the one named default.'),
  content_type: z.enum(['filesystem', 'block']).default('filesystem').describe('Only VMs can attach a block volume.'),
  size: size.optional().describe('Its quota, or the size of a block volume. It can grow, but not shrink.'),
  description: descriptionField,
  config: configField('snapshots.schedule'),
  project: projectField,
  target: targetField,
});

type Spec = z.output<typeof schema> & { pool: Reference };

const reply = entitySchema.extend({ content_type: z.string().default('filesystem') });

export const volumes = new Entries<Spec, z.output<typeof reply>>({
  reply,
  feature: 'storage.volumes',
  path: (pool) => ['storage-pools', pool, 'volumes', 'custom'],
  parent: {
    of: ({ pool }) => plannedName(pool),
    all: async (host) => (await pools.search(host, undefined, {})).map(({ id }) => id),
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
    attributes: {},
  }),
  locks: (host, { pool }) => poolLocks(host, nameIn(pool)),
});

export const volume = defineKind<LxdClient, Spec, EntryNotes>({
  meta: {
    name: 'lxd.volume',
    description: 'A custom storage volume. It outlives the instances that it is attached to.',
    schema,
    attributes: {},
    rules: {
      name: 'replace',
      pool: 'replace',
      content_type: 'replace',
      size: growOnly,
      description: 'none',
      config: 'live',
      project: 'replace',
      target: 'replace',
    },
    removal: 'data-loss',
    parent: 'pool',
  },

  plan: {
    expand: (spec, tools) => ({
      ...spec,
      pool: spec.pool ?? tools.named('lxd.pool', 'default'),
      config: expandConfig(spec.config, tools, { size: 'size' }),
    }),

    claims: ({ name, pool, project }) => [claimWithin('volume name', 'name', project, plannedName(pool), name)],
  },

  read: {
    ...volumes.readers(),
    check: (context) => checkMembers(context, 'target', context.changed('target') ? [context.spec.target] : []),
  },

  write: volumes.writers(),

  adoption: volumes.adoption(),
});
