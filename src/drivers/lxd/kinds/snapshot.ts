/**
 * A snapshot request cannot carry a mark, but a snapshot copies its parent's config. So the mark is set on the parent,
 * under its own key, just before the snapshot is taken, and removed just after.
 */

import * as z from 'zod';
import {
  defineKind,
  formatMark,
  known,
  type Mark,
  type Observation,
  type Planned,
  parseMark,
  type Reference,
  reference,
  referenceTo,
  type StepContext,
  type Tracked,
} from '../../../sdk/index.ts';
import { isUuid } from '../../../util/uuid.ts';
import type { LxdClient } from '../api/client.ts';
import { ensure, unlessMissing } from '../api/errors.ts';
import { outlastChanges } from '../api/operations.ts';
import { below, type Route } from '../api/route.ts';
import { instancesIn, uuidOf } from './instance/read.ts';
import { compact, MARK_KEY } from './shared/config.ts';
import { type Entity, edit, entitySchema, retryWrite } from './shared/entity.ts';
import { objectName, projectField } from './shared/fields.ts';
import { lockOn } from './shared/locks.ts';
import type { ImportNotes } from './shared/notes.ts';
import {
  claimWithin,
  declarable,
  type Host,
  idOf,
  listed,
  plannedName,
  plannedProject,
  projectsWith,
  uncached,
} from './shared/scope.ts';
import { volumes } from './volume.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name within the instance or volume.'),
  instance: reference('lxd.instance', 'project').optional().describe('The instance to take it of.'),
  volume: reference('lxd.volume', 'pool').optional().describe('The custom volume to take it of, instead.'),
  pool: reference('lxd.pool').optional().describe('The pool of a volume that is not declared. Defaults to default.'),
  stateful: z.boolean().default(false).describe("Whether it includes the instance's memory."),
  project: projectField.describe('Defaults to that of a declared instance or volume, then to that of the provider.'),
});

type Spec = z.output<typeof schema>;
type TrackedSnapshot = Tracked<Spec, ImportNotes>;
type Context = StepContext<LxdClient, Spec, ImportNotes>;

interface Parent {
  readonly route: Route;
  readonly id: string;
  readonly values: Partial<Spec>;
}

const KEY_PREFIX = `${MARK_KEY}.snapshot.`;

function instanceParent(host: Host, project: string, name: string, uuid = name): Parent {
  const values = { instance: referenceTo(uuid, name), project: referenceTo(project) };
  return { route: { path: ['instances', name], project }, id: idOf(host, project, name), values };
}

function volumeParent(host: Host, project: string, pool: string, name: string): Parent {
  const id = idOf(host, project, pool, name);
  const values = { volume: referenceTo(id, name), pool: referenceTo(pool), project: referenceTo(project) };
  return { route: { path: ['storage-pools', pool, 'volumes', 'custom', name], project }, id: `volume:${id}`, values };
}

/** Undefined while it is unknown. */
async function parentOf(host: Host, spec: Partial<Planned<Spec>>): Promise<Parent | undefined> {
  const [project, name] = [plannedProject(host, spec), plannedName(spec.instance ?? spec.volume)];
  if (!project || !name) return undefined;
  if (spec.volume) return volumeParent(host, project, plannedName(spec.pool) ?? 'default', name);
  const byId = isUuid(name) ? (await instancesIn(host, project)).find((item) => uuidOf(item) === name) : undefined;
  return instanceParent(host, project, byId?.name ?? name, name);
}

async function allParents(host: Host): Promise<Parent[]> {
  const parents: Parent[] = [];
  for (const project of await projectsWith(host))
    for (const item of await instancesIn(host, project))
      parents.push(instanceParent(host, project, item.name, uuidOf(item)));
  for (const { values } of await volumes.search(host, undefined, {}))
    parents.push(volumeParent(host, values.project?.$to ?? '', values.pool?.$to ?? '', values.name ?? ''));
  return parents;
}

async function snapshotsOf(host: Host, { route }: Parent): Promise<Entity[]> {
  const all =
    host.bulk && route.path[0] === 'instances'
      ? ((await instancesIn(host, route.project ?? '')).find(({ name }) => name === route.path[1])?.snapshots ?? [])
      : await listed(host, below(route, 'snapshots'), entitySchema);
  return all.map((snapshot) => ({ ...snapshot, name: snapshot.name.replace(/^.*\//, '') }));
}

/**
 * A snapshot also copies the marks of others being taken at the same time, so each mark ends in its snapshot's name.
 */
function marksIn({ name, config }: Entity): Mark[] {
  return Object.entries(config).flatMap(([key, value]) =>
    key.startsWith(KEY_PREFIX) && value.endsWith(` ${name}`) ? (parseMark(value) ?? []) : [],
  );
}

function observation(parent: Parent, snapshot: Entity): Observation<Spec> {
  const { name, stateful, created_at } = snapshot;
  return {
    id: `${parent.id}/${name}`,
    mark: marksIn(snapshot)[0],
    values: { ...parent.values, name, stateful: stateful === true },
    attributes: { created_at: typeof created_at === 'string' ? created_at : null },
  };
}

/** A snapshot's config cannot change, so one that was imported is never marked. */
function oursAmong(snapshots: readonly Entity[], { spec, mark, notes }: TrackedSnapshot): Entity | undefined {
  const named = snapshots.find(({ name }) => name === spec.name);
  return named && (notes.unmarked || marksIn(named).some(({ token }) => token === mark.token)) ? named : undefined;
}

async function observe(host: Host, object: TrackedSnapshot) {
  const parent = await parentOf(host, object.spec);
  if (!parent) return undefined;
  const isPending = object.id === undefined;
  const isInFlight = isPending || object.deleting;
  if (isInFlight) await outlastChanges(host, parent.route);
  const ours = oursAmong(await snapshotsOf(isInFlight ? uncached(host) : host, parent), object);
  if (ours) return observation(parent, ours);
  const config = isPending ? (await host.client.find(parent.route, entitySchema))?.config : undefined;
  return config?.[KEY_PREFIX + object.mark.token] ? ({ traces: true } as const) : undefined;
}

function setMark(context: Context, { route }: Parent, value: string | undefined): Promise<void> {
  const key = KEY_PREFIX + context.object.mark.token;
  return edit(context, route, entitySchema, (now) => ({ ...now, config: compact({ ...now.config, [key]: value }) }));
}

function unmark(context: Context, parent: Parent): Promise<void> {
  const work = () => unlessMissing(setMark(context, parent, undefined));
  return context.step('unmark its parent', work, [lockOn(context, parent.route)]);
}

export const snapshot = defineKind<LxdClient, Spec, ImportNotes>({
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
        if (parent) found.push(...(await snapshotsOf(host, parent)).map((item) => observation(parent, item)));
      return found.filter(({ id, values }) => text === undefined || text === id || text === values.name);
    },
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      const parent = await parentOf(context, spec);
      if (!parent) throw new Error('a snapshot without a parent passed the plan');
      const take = async () => {
        await setMark(context, parent, `${formatMark(object.mark)} ${spec.name}`);
        // Without a date, the parent's snapshots.expiry would apply, and the server would delete it.
        const body = { name: spec.name, stateful: spec.stateful, expires_at: '0001-01-01T00:00:00Z' };
        await retryWrite(context, 'POST', below(parent.route, 'snapshots'), body);
        return `${parent.id}/${spec.name}`;
      };
      await context.make('snapshot', take, [lockOn(context, parent.route)]);
      await unmark(context, parent);
    },

    async delete(context) {
      const { object } = context;
      const parent = await parentOf(context, object.spec);
      if (!parent) return;
      const isGone = async () => {
        await outlastChanges(context, parent.route);
        return !oursAmong(await snapshotsOf(context, parent), object);
      };
      if (!(await isGone())) {
        const remove = () =>
          ensure(retryWrite(context, 'DELETE', below(parent.route, 'snapshots', object.spec.name)), isGone);
        await context.step('delete', remove, [lockOn(context, parent.route)]);
      }
      if (!object.done.includes('unmark its parent') && !object.notes.unmarked) await unmark(context, parent);
    },
  },

  adoption: {
    adopt: async () => ({ notes: { unmarked: true } }),
    declare: async (host, found) => ({ fields: declarable(host, found) }),
  },
});
