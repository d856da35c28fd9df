import * as z from 'zod';
import {
  defineKind,
  growOnly,
  type Observation,
  type Reference,
  reference,
  referenceTo,
  size,
  type Tracked,
} from '../../../sdk/index.ts';
import { UserError } from '../../../util/errors.ts';
import type { LxdClient } from '../api/client.ts';
import { unlessForbidden } from '../api/errors.ts';
import { pools } from './pool.ts';
import { checkMembers } from './shared/cluster.ts';
import { bytesIn, compact, configField, expandConfig, lxdSize, pick } from './shared/config.ts';
import { creationOf, entitySchema, markOf, memberOf } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { snapshotsAndBackups } from './shared/extras.ts';
import { descriptionField, projectField, spacedName, targetField } from './shared/fields.ts';
import { poolLocks } from './shared/locks.ts';
import { notDeleted, notFollowed, notRestored, placeRule, unfinishedMove } from './shared/moved.ts';
import type { EntryNotes } from './shared/notes.ts';
import {
  claimWithin,
  declarable,
  type Host,
  idOf,
  nameIn,
  plannedName,
  plannedProject,
  projectOf,
} from './shared/scope.ts';
import { underItsName, volumeTrash } from './trash/volume.ts';

const schema = z.strictObject({
  name: spacedName.describe('Its name in the pool.'),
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

/**
 * Finds a volume with this token in its mark, in any place but that with the id `former`. For a client that may not
 * list pools, it looks only in `pool`.
 */
export async function findMoved(
  host: Host,
  token: string,
  former: string,
  pool: string,
): Promise<Observation<Spec> | undefined> {
  const all =
    (await unlessForbidden(volumes.entries(host, undefined, {}))) ??
    (await volumes.entries(host, undefined, { pool: referenceTo(pool) }));
  const moved = all.find(({ id, entity }) => markOf(entity)?.token === token && id !== former);
  return moved && volumes.observation(moved.entity, moved.place);
}

async function observe(host: Host, tracked: Tracked<Spec, EntryNotes>) {
  const object = await underItsName(volumes, host, tracked);
  const { id, spec, mark, deleting } = object;
  const found = await volumes.observe(host, object);
  if (found || id === undefined || deleting) return found;
  const pool = nameIn(spec.pool);
  const moved = await findMoved(host, mark.token, idOf(host, projectOf(host, spec), pool, spec.name), pool);
  if (!moved) return undefined;
  const project = projectOf(host, { project: moved.values.project ?? undefined });
  return { ...moved, foundAs: `the volume "${moved.id}"`, project, unfinished: unfinishedMove(host, spec, project) };
}

export const volume = defineKind<LxdClient, Spec, EntryNotes>({
  meta: {
    name: 'lxd.volume',
    description: 'A custom storage volume. It outlives the instances that it is attached to.',
    schema,
    attributes: { created_at: 'When it was created, if the server says.' },
    rules: {
      name: placeRule,
      pool: placeRule,
      content_type: 'replace',
      size: growOnly,
      description: 'none',
      config: 'live',
      project: placeRule,
      target: placeRule,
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
    observe,
    extras: async (host, object) => volumes.extras(host, await underItsName(volumes, host, object)),

    async check(context) {
      const { action, object, spec } = context;
      if (context.changed('target')) await checkMembers(context, 'target', [spec.target]);
      const seen = object && (await observe(context, object));
      if (!seen || !('foundAs' in seen))
        return volumes.checkDelete({ ...context, object: object && (await underItsName(volumes, context, object)) });
      if (action === 'delete') context.warn(notDeleted(seen.foundAs));
      else if (object.kept) context.refuse(notRestored(seen.foundAs));
      else if (action === 'update' && seen.project !== plannedProject(context, spec))
        context.refuse(notFollowed(seen.foundAs));
    },
  },

  write: {
    ...volumes.writers(),
    async delete(context) {
      await volumes.delete({ ...context, object: await underItsName(volumes, context, context.object) });
    },
  },
  trash: volumeTrash(volumes),

  adoption: {
    ...volumes.adoption(),
    async declare(host, found) {
      if (schema.shape.content_type.safeParse(found.values.content_type).success)
        return { fields: declarable(host, found) };
      throw new UserError(`vmctl has no volumes of the content type ${found.values.content_type}`);
    },
  },
});
