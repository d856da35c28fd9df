import * as z from 'zod';
import {
  defineKind,
  formatMark,
  known,
  type Mark,
  type Observation,
  type Reference,
  reference,
  type StepContext,
  type Tracked,
} from '../../../../sdk/index.ts';
import type { LxdClient } from '../../api/client.ts';
import { ensure, Refusal, unlessMissing } from '../../api/errors.ts';
import { outlastChanges } from '../../api/operations.ts';
import { below } from '../../api/route.ts';
import { type Config, pick } from '../shared/config.ts';
import { type Entity, edit, entitySchema, isLater, retryWrite } from '../shared/entity.ts';
import { objectName, projectField } from '../shared/fields.ts';
import { lockOn } from '../shared/locks.ts';
import type { ImportNotes } from '../shared/notes.ts';
import { claimWithin, declarable, type Host, plannedName, uncached } from '../shared/scope.ts';
import { importedKey, importerOf, ownerOf, takenKey, takersOf, withImporter } from '../shared/snapshot-marks.ts';
import { allParents, type Parent, parentOf, snapshotsOf } from './parents.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name within the instance or volume.'),
  instance: reference('lxd.instance', 'project').optional().describe('The instance to take it of.'),
  volume: reference('lxd.volume', 'pool').optional().describe('The custom volume to take it of, instead.'),
  pool: reference('lxd.pool').optional().describe('The pool of a volume that is not declared. Defaults to default.'),
  stateful: z.boolean().default(false).describe("Whether it includes the instance's memory."),
  project: projectField.describe('Defaults to that of a declared instance or volume, then to that of the provider.'),
});

type Spec = z.output<typeof schema>;
type Notes = ImportNotes & { parentCreatedAt?: string };
type TrackedSnapshot = Tracked<Spec, Notes>;
type Context = StepContext<LxdClient, Spec, Notes>;

function observation(parent: Parent, snapshot: Entity, mark: Mark | undefined): Observation<Spec> {
  const { name, stateful, created_at } = snapshot;
  return {
    id: `${parent.id}/${name}`,
    mark,
    values: { ...parent.values, name, stateful: stateful === true },
    attributes: { created_at: typeof created_at === 'string' ? created_at : null },
  };
}

/** The snapshot with the recorded name, and its mark, if that is ours or shows that another state has taken it over. */
async function find(host: Host, parent: Parent, object: TrackedSnapshot) {
  const { id, spec, mark, notes } = object;
  const found = (await snapshotsOf(host, parent)).find(({ name }) => name === spec.name);
  if (!found || isLater(found, object)) return undefined;
  const taker = takersOf(found).find(({ token }) => token === mark.token);
  const importer = id === undefined ? undefined : importerOf(found, parent.config);
  // An imported snapshot keeps the mark of whoever took it, which says nothing about its owner now.
  return taker || (notes.unmarked && id !== undefined) ? { found, mark: importer ?? taker } : undefined;
}

/** A renamed parent may be a copy that has kept the UUID, and its snapshots are not ours to delete. */
function mayBeOfCopy({ movedFrom, createdAt }: Parent, { notes }: TrackedSnapshot): boolean {
  return movedFrom !== undefined && (createdAt === null || (notes.parentCreatedAt ?? createdAt) !== createdAt);
}

async function observe(host: Host, object: TrackedSnapshot) {
  const isPending = object.id === undefined;
  const isInFlight = isPending || object.deleting;
  const reader = isInFlight ? uncached(host) : host;
  const before = await parentOf(reader, object.spec);
  if (before && isInFlight) await outlastChanges(host, before.route);
  const parent = before && isInFlight ? await parentOf(reader, object.spec) : before;
  if (!parent || (object.deleting && mayBeOfCopy(parent, object))) return undefined;
  const ours = await find(reader, parent, object);
  if (ours) return observation(parent, ours.found, ours.mark);
  const keys = [...(isPending ? [takenKey(object.mark)] : []), importedKey(object.mark)];
  return keys.some((key) => key in parent.config) ? ({ traces: true } as const) : undefined;
}

function editParent(context: Context, { route }: Parent, change: (config: Config) => Config): Promise<void> {
  return edit(context, route, entitySchema, (now) => ({ ...now, config: change(now.config) }));
}

function unmark(context: Context, parent: Parent): Promise<void> {
  const keys = [takenKey(context.object.mark), importedKey(context.object.mark)];
  const work = () => unlessMissing(editParent(context, parent, (now) => pick(now, (key) => !keys.includes(key))));
  return context.step('unmark its parent', work, [lockOn(context, parent.route)]);
}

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
      pool: 'replace',
      stateful: 'replace',
      project: 'replace',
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
      return found.filter(({ id, values }) => text === undefined || text === id || text === values.name);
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
        // Without a date, the parent's snapshots.expiry would apply, and the server would delete it.
        const body = { name: spec.name, stateful: spec.stateful, expires_at: '0001-01-01T00:00:00Z' };
        await retryWrite(context, 'POST', below(parent.route, 'snapshots'), body);
        return `${parent.id}/${spec.name}`;
      };
      await context.make('snapshot', take, [lockOn(context, parent.route)]);
      await unmark(context, parent);
    },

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
      const parent = await parentOf(context, object.spec);
      if (!parent) return;
      if (mayBeOfCopy(parent, object))
        return context.notice(`${parent.id} may be a copy of ${parent.movedFrom}, so its snapshots are left alone.`);
      const isGone = async () => {
        await outlastChanges(context, parent.route);
        return !(await find(context, parent, object));
      };
      if (!(await isGone())) {
        const remove = () =>
          ensure(retryWrite(context, 'DELETE', below(parent.route, 'snapshots', object.spec.name)), isGone);
        await context.step('delete', remove, [lockOn(context, parent.route)]);
      }
      const wasCutShort = !object.done.includes('unmark its parent') && !object.notes.unmarked;
      if (wasCutShort || importedKey(object.mark) in parent.config) await unmark(context, parent);
    },
  },

  adoption: {
    adopt: async () => ({ notes: { unmarked: true } }),
    declare: async (host, found) => ({ fields: declarable(host, found) }),
  },
});
