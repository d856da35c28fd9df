import { defineKind, type FieldChange, growOnly, type Rule } from '../../../../sdk/index.ts';
import { UserError } from '../../../../util/errors.ts';
import type { LxdClient } from '../../api/client.ts';
import { checkVolumeMove } from '../moves/volume-check.ts';
import { dropSurplus, moveVolume, releaseName } from '../moves/volume-in-place.ts';
import { volumeRelocation } from '../moves/volume-relocation.ts';
import { checkMembers } from '../shared/cluster.ts';
import { expandConfig } from '../shared/config.ts';
import { notDeleted, notFollowed, notRestored, placeRule } from '../shared/moved.ts';
import { claimWithin, declarable, plannedName, plannedProject } from '../shared/scope.ts';
import { volumeTrash } from '../trash/volume.ts';
import { type Spec, schema, type VolumeNotes, volumes } from './entries.ts';
import { observe, whereItIs } from './find.ts';

/** The server renames or moves a volume only while no instance that has it runs. */
const moveRule: Rule = {
  ...placeRule,
  keepingData: (_, seen) => (seen?.users?.some(({ running }) => running) ? 'restart' : 'none'),
  restartsUser: () => true,
  affects: ['id', 'created_at'],
};

const movesMember = ({ after }: FieldChange) => after !== undefined;

/** Without a `target` it stays where it is. */
const memberRule: Rule = {
  ...moveRule,
  keepingData: (change, seen) =>
    movesMember(change) && seen?.users?.some(({ running }) => running) ? 'restart' : 'none',
  restartsUser: movesMember,
  affects: ['created_at'],
};

export const volume = defineKind<LxdClient, Spec, VolumeNotes>({
  meta: {
    name: 'lxd.volume',
    description: 'A custom storage volume. It outlives the instances that it is attached to.',
    schema,
    attributes: { created_at: 'When it was created, if the server says.' },
    rules: {
      name: moveRule,
      pool: moveRule,
      content_type: 'replace',
      size: growOnly,
      description: 'none',
      config: 'live',
      project: moveRule,
      target: memberRule,
    },
    removal: 'data-loss',
    parent: 'pool',
    timeouts: { update: 60 * 60_000 },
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
    extras: async (host, object) => volumes.extras(host, await whereItIs(host, object)),

    async check(context) {
      const { action, object, spec } = context;
      if (context.changed('target')) await checkMembers(context, 'target', [spec.target]);
      const seen = object && (await observe(context, object));
      if (!seen || !('foundAs' in seen)) {
        const placed = object && (await whereItIs(context, object));
        if (placed && seen && action === 'update' && !object.kept) await checkVolumeMove(context, placed);
        return volumes.checkDelete({ ...context, object: placed });
      }
      if (action === 'delete') context.warn(notDeleted(seen.foundAs));
      else if (object.kept) context.refuse(notRestored(seen.foundAs));
      else if (action === 'update' && seen.project !== plannedProject(context, spec))
        context.refuse(notFollowed(seen.foundAs));
    },
  },

  write: {
    ...volumes.writers(),
    async update(context) {
      await volumes.update({ ...context, spec: await moveVolume(context) });
    },
    release: releaseName,
    async delete(context) {
      await dropSurplus(context);
      await volumes.delete({ ...context, object: await whereItIs(context, context.object) });
    },
  },
  trash: volumeTrash,
  relocation: volumeRelocation,

  adoption: {
    ...volumes.adoption(),
    async declare(host, found) {
      if (schema.shape.content_type.safeParse(found.values.content_type).success)
        return { fields: declarable(host, found) };
      throw new UserError(`vmctl has no volumes of the content type ${found.values.content_type}`);
    },
  },
});
