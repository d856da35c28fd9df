import {
  defineKind,
  formatMark,
  isReference,
  known,
  type Observation,
  type Reference,
  type Rule,
} from '../../../../sdk/index.ts';
import { isTrashName } from '../../../../toolkit/trash.ts';
import type { LxdClient } from '../../api/client.ts';
import { ensure, Refusal } from '../../api/errors.ts';
import { outlastChanges } from '../../api/operations.ts';
import { below } from '../../api/route.ts';
import { retryWrite } from '../shared/entity.ts';
import { lockOn } from '../shared/locks.ts';
import { claimWithin, declarable, plannedName } from '../shared/scope.ts';
import { importedKey, NEVER_EXPIRES, ownerOf, takenKey, withImporter } from '../shared/snapshot-marks.ts';
import { allParents, parentOf, snapshotsOf } from './parents.ts';
import {
  editParent,
  find,
  mayBeOfCopy,
  type Notes,
  observation,
  observe,
  parentFor,
  type Spec,
  schema,
  unmark,
} from './read.ts';
import { trash } from './trash.ts';

/** A declared parent takes its snapshots along. If it is replaced instead, so are they. */
const parentPlaceRule: Rule = {
  effect: (_, __, { instance, volume }) => {
    const parent = instance ?? volume;
    return isReference(parent) && parent.address !== undefined ? 'none' : 'replace';
  },
  affects: ['id'],
};

export const snapshot = defineKind<LxdClient, Spec, Notes>({
  meta: {
    name: 'lxd.snapshot',
    description: 'A snapshot of an instance or a custom volume, taken once.',
    schema,
    attributes: { created_at: 'When it was taken.' },
    rules: {
      name: 'replace',
      instance: 'replace',
      volume: 'replace',
      pool: parentPlaceRule,
      stateful: 'replace',
      project: parentPlaceRule,
    },
    removal: 'data-loss',
  },

  plan: {
    expand(spec, { refuse, target }) {
      if ((spec.instance === undefined) === (spec.volume === undefined))
        refuse({ path: [], message: 'a snapshot needs either instance or volume', remedy: 'Give one of them.' });
      if (spec.volume && spec.stateful === true)
        refuse({ path: ['stateful'], message: 'a volume has no memory to keep', remedy: 'Remove stateful.' });
      const parent = target(spec.instance ?? spec.volume)?.spec as
        | { project?: Reference; pool?: Reference }
        | undefined;
      return { ...spec, project: spec.project ?? parent?.project, pool: spec.volume && (spec.pool ?? parent?.pool) };
    },

    claims: ({ name, instance, volume, pool, project }) => [
      claimWithin(
        'snapshot name',
        'name',
        project,
        ...(volume ? [plannedName(pool) ?? 'default'] : []),
        plannedName(instance ?? volume),
        name,
      ),
    ],
  },

  read: {
    observe,

    async search(host, text, spec) {
      const stated = (spec.instance ?? spec.volume) !== undefined;
      // A parent that does not exist yet has no snapshots, even if the object that it replaces has some.
      if (stated && typeof known(spec.instance ?? spec.volume)?.$to !== 'string') return [];
      const found: Observation<Spec>[] = [];
      for (const parent of stated ? [await parentOf(host, spec)] : await allParents(host))
        for (const item of parent ? await snapshotsOf(host, parent) : [])
          if (parent) found.push(observation(parent, item, ownerOf(item, parent.config)));
      return found.filter(({ id, values }) =>
        text === undefined ? !isTrashName(values.name ?? '') : text === id || text === values.name,
      );
    },
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      const parent = await parentOf(context, spec);
      if (!parent)
        throw new Refusal(`its ${spec.volume ? 'volume' : 'instance'} does not exist`, 404, 'Check its name.');
      await context.note({ parentCreatedAt: parent.createdAt ?? undefined });
      const take = async () => {
        const mark = { [takenKey(object.mark)]: `${formatMark(object.mark)} ${spec.name}` };
        await editParent(context, parent, (now) => ({ ...now, ...mark }));

        const body = { name: spec.name, stateful: spec.stateful, expires_at: NEVER_EXPIRES };
        await retryWrite(context, 'POST', below(parent.route, 'snapshots'), body);
        return `${parent.id}/${spec.name}`;
      };
      await context.make('snapshot', take, [lockOn(context, parent.route)]);
      await unmark(context, parent);
    },

    // The update of its parent has moved it.
    update: async () => {},

    async rewriteMark(context) {
      const { object } = context;
      const parent = await parentOf(context, object.spec);
      const ours = parent && (await find(context, parent, object));
      if (!ours) return;
      await context.note({ parentCreatedAt: parent.createdAt ?? undefined });
      const mark = () => editParent(context, parent, (now) => withImporter(now, ours.found, object.mark));
      await context.step('mark', mark, [lockOn(context, parent.route)]);
    },

    async delete(context) {
      const { object } = context;
      const parent = await parentFor(context, object);
      if (!parent) return;
      if (mayBeOfCopy(parent, object))
        return context.notice(`${parent.id} may be a copy of ${parent.movedFrom}, so its snapshots are left alone.`);
      const isGone = async () => {
        await outlastChanges(context, parent.route);
        return !(await find(context, parent, object));
      };
      await outlastChanges(context, parent.route);
      const ours = await find(context, parent, object);
      if (ours) {
        const remove = () =>
          ensure(retryWrite(context, 'DELETE', below(parent.route, 'snapshots', ours.found.name)), isGone);
        await context.step('delete', remove, [lockOn(context, parent.route)]);
      }
      const wasCutShort = !object.done.includes('unmark its parent') && !object.notes.unmarked;
      if (wasCutShort || object.kept || importedKey(object.mark) in parent.config) await unmark(context, parent);
    },
  },

  trash,

  relocation: {
    inside: true,
    assess: async () => ({ impact: 'none' }),

    // It still has the mark of its source, which cannot be changed. So it is marked as an imported one is.
    async copy(context) {
      const { spec, object } = context;
      const parent = await parentOf(context, spec);
      const found = parent && (await snapshotsOf(context, parent)).find(({ name }) => name === spec.name);
      if (!found) throw new Refusal('it has not come along with its parent', 404, 'Apply again.');
      await context.note({ unmarked: true, parentCreatedAt: parent.createdAt ?? undefined });
      const mark = async () => {
        await editParent(context, parent, (now) => withImporter(now, found, object.mark));
        return `${parent.id}/${spec.name}`;
      };
      await context.make('mark', mark, [lockOn(context, parent.route)]);
    },
  },

  adoption: {
    adopt: async () => ({ notes: { unmarked: true } }),
    declare: async (host, found) => ({ fields: declarable(host, found) }),
  },
});
