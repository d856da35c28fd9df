/** The schema of `lxd.snapshot`, and how a recorded snapshot is found and marked. */

import * as z from 'zod';
import { type Mark, type Observation, reference, type StepContext, type Tracked } from '../../../../sdk/index.ts';
import { trashName } from '../../../../toolkit/trash.ts';
import type { LxdClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/errors.ts';
import { outlastChanges } from '../../api/operations.ts';
import { type Config, pick } from '../shared/config.ts';
import { type Entity, edit, entitySchema, isLater } from '../shared/entity.ts';
import { objectName, projectField } from '../shared/fields.ts';
import { lockOn } from '../shared/locks.ts';
import type { ImportNotes } from '../shared/notes.ts';
import { type Host, uncached } from '../shared/scope.ts';
import { importedKey, importerOf, takenKey, takersOf } from '../shared/snapshot-marks.ts';
import { labelKey } from '../trash/label.ts';
import { type Parent, parentOf, parentsLike, snapshotsOf } from './parents.ts';

export const schema = z.strictObject({
  name: objectName.describe('Its name within the instance or volume.'),
  instance: reference('lxd.instance', 'project').optional().describe('The instance to take it of.'),
  volume: reference('lxd.volume', 'pool').optional().describe('The custom volume to take it of, instead.'),
  pool: reference('lxd.pool').optional().describe('The pool of a volume that is not declared. Defaults to default.'),
  stateful: z.boolean().default(false).describe("Whether it includes the instance's memory."),
  project: projectField.describe('Defaults to that of a declared instance or volume, then to that of the provider.'),
});

export type Spec = z.output<typeof schema>;
export type Notes = ImportNotes & { parentCreatedAt?: string };
export type TrackedSnapshot = Tracked<Spec, Notes>;
export type Context = StepContext<LxdClient, Spec, Notes>;

export function observation(parent: Parent, snapshot: Entity, mark: Mark | undefined): Observation<Spec> {
  const { name, stateful, created_at } = snapshot;
  return {
    id: `${parent.id}/${name}`,
    mark,
    values: { ...parent.values, name, stateful: stateful === true },
    attributes: { created_at: typeof created_at === 'string' ? created_at : null },
  };
}

/** A migration of its parent, as between the members of a cluster, cuts its date down to whole seconds. */
function isRounded({ created_at }: Entity, { attributes }: TrackedSnapshot): boolean {
  return Date.parse(String(created_at)) === Math.floor(Date.parse(String(attributes.created_at)) / 1000) * 1000;
}

/** The snapshot with the recorded name, and its mark, if that is ours or shows that another state has taken it over. */
export async function find(host: Host, parent: Parent, object: TrackedSnapshot) {
  const { id, spec, mark, notes } = object;
  const all = await snapshotsOf(host, parent);
  const named = (name: string) => all.find((one) => one.name === name);
  const found = (object.kept && named(trashName(spec.name, mark))) || named(spec.name);
  if (!found || (isLater(found, object) && !isRounded(found, object))) return undefined;
  // Its marks end in the name that it was taken with.
  const asTaken = { ...found, name: spec.name };
  const taker = takersOf(asTaken).find(({ token }) => token === mark.token);
  const importer = id === undefined ? undefined : importerOf(asTaken, parent.config);
  // An imported snapshot keeps the mark of whoever took it, which says nothing about its owner now.
  return taker || (notes.unmarked && id !== undefined) ? { found, mark: importer ?? taker } : undefined;
}

/** The parent of a kept snapshot may be kept too, and a new one may have its name. The snapshot's label tells which. */
export async function parentFor(host: Host, { spec, mark, kept }: TrackedSnapshot): Promise<Parent | undefined> {
  const candidates = kept ? await parentsLike(host, spec) : [];
  return candidates.find(({ config }) => labelKey(mark) in config) ?? parentOf(host, spec);
}

/** A renamed parent may be a copy that has kept the UUID, and its snapshots are not ours to delete. */
export function mayBeOfCopy({ movedFrom, createdAt }: Parent, { notes }: TrackedSnapshot): boolean {
  return movedFrom !== undefined && (createdAt === null || (notes.parentCreatedAt ?? createdAt) !== createdAt);
}

export async function observe(host: Host, object: TrackedSnapshot) {
  const isPending = object.id === undefined;
  const isInFlight = isPending || object.deleting;
  const reader = isInFlight ? uncached(host) : host;
  const before = await parentFor(reader, object);
  if (before && isInFlight) await outlastChanges(host, before.route);
  const parent = before && isInFlight ? await parentFor(reader, object) : before;
  if (!parent || (object.deleting && mayBeOfCopy(parent, object))) return undefined;
  const ours = await find(reader, parent, object);
  if (ours) {
    const seen = observation(parent, ours.found, ours.mark);
    // A declared volume is the same one under any name, which its id does not show.
    return object.spec.volume?.incarnation ? { ...seen, values: { ...seen.values, volume: undefined } } : seen;
  }
  const keys = [...(isPending ? [takenKey(object.mark)] : []), importedKey(object.mark), labelKey(object.mark)];
  return keys.some((key) => key in parent.config) ? ({ traces: true } as const) : undefined;
}

export function editParent(context: Context, { route }: Parent, change: (config: Config) => Config): Promise<void> {
  return edit(context, route, entitySchema, (now) => ({ ...now, config: change(now.config) }));
}

export function unmark(context: Context, parent: Parent): Promise<void> {
  const keys = [takenKey, importedKey, labelKey].map((keyOf) => keyOf(context.object.mark));
  const work = () => unlessMissing(editParent(context, parent, (now) => pick(now, (key) => !keys.includes(key))));
  return context.step('unmark its parent', work, [lockOn(context, parent.route)]);
}
