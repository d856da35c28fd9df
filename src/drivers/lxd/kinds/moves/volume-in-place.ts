/** Gives a custom volume another name, pool, project or cluster member. */
import { type DetachContext, referencesIn, type StepContext, type UpdateContext } from '../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { isDefinite } from '../../../../util/errors.ts';
import type { LxdClient } from '../../api/client.ts';
import { ensure, unlessMissing } from '../../api/errors.ts';
import { powerOf } from '../instance/power.ts';
import { instancesIn, isRunning, type LocatedInstance, uuidOf } from '../instance/read.ts';
import type { InstanceSpec } from '../instance/schema.ts';
import { editUser } from '../instance/users.ts';
import { detached } from '../shared/detached.ts';
import { retryWrite } from '../shared/entity.ts';
import { lockOn, poolLocks } from '../shared/locks.ts';
import { type Host, nameIn, projectOf } from '../shared/scope.ts';
import { type Spec, type VolumeNotes, volumes } from '../volume/entries.ts';
import { copiesOf, volumeProject, whereItIs } from '../volume/find.ts';
import { volumeUsers } from '../volume/users.ts';
import { beforeMove, isMoving, parkingName, settled, withFormerMember, withMoving } from './marker.ts';
import { migrateVolume, refuseWriters } from './volume-relocation.ts';

type Context = DetachContext<LxdClient, Spec, VolumeNotes>;

export async function usersAt(host: Host, place: Spec): Promise<LocatedInstance[]> {
  const entity = await volumes.findByName(host, place);
  return entity ? volumeUsers(host, entity, projectOf(host, place), nameIn(place.pool)) : [];
}

/** Every spec that may have left values on an instance of this state. */
export function specsOfUser(host: Host, { instance }: LocatedInstance): readonly InstanceSpec[] {
  return (recordOf(host, uuidOf(instance), 'lxd.instance')?.formerSpecs ?? []) as unknown as InstanceSpec[];
}

/** Shuts down the users that the plan updates next. Their own updates start them again, unless the server refuses the work. */
async function withUsersStopped(context: Context, place: Spec, work: () => Promise<void>): Promise<void> {
  const stopped = (await usersAt(context, place)).flatMap((user) => {
    const [spec, unfinished] = specsOfUser(context, user);
    // After a revert the engine owes no restart to one that an interrupted run has started, but resumes its update.
    const isUpdated = context.usersToRestart.includes(uuidOf(user.instance)) || unfinished || isMoving(user.instance);
    if (!spec || !isRunning(user.instance) || !isUpdated) return [];
    const { signal, notice } = context;
    const step: Context['step'] = (name, ...rest) => context.step(`${name} ${user.instance.name}`, ...rest);
    return { user, policy: new PowerPolicy({ signal, notice, step }, powerOf(context, user), spec) };
  });
  for (const { user, policy } of stopped) {
    await editUser(context, `prepare ${user.instance.name}`, user, withMoving);
    await policy.shutDown();
  }
  await work().catch(async (error: unknown) => {
    // A user that has let go of the volume must not start without it.
    for (const { user, policy } of isDefinite(error) && !context.object.notes.member ? stopped : []) {
      const { ephemeral } = user.instance;
      const marked = { ...user, instance: withMoving(user.instance) };
      await editUser(context, `release ${user.instance.name}`, marked, (now) => ({ ...settled(now), ephemeral }));
      await policy.start();
    }
    throw error;
  });
}

/** The server changes the devices of its users too. */
async function moveOnServer(context: Context, from: Spec, to: Spec, project?: string): Promise<void> {
  const route = volumes.routeTo(context, from);
  const pool = nameIn(to.pool);
  const isRename = !project && pool === nameIn(from.pool);
  const isAt = async (spec: Spec) => !!(await volumes.findOurs(context, { ...context.object, spec, attributes: {} }));
  const work = () =>
    ensure(
      retryWrite(context, 'POST', route, { name: to.name, pool, project }),
      async () => (await isAt(to)) && !(await isAt(from)),
    );
  // It also rewrites them, so two such moves must not overlap.
  const users = (await usersAt(context, from)).map((user) => lockOn(context, user.route));
  await context.step(isRename ? 'rename' : 'move', work, [
    lockOn(context, route),
    ...users,
    ...poolLocks(context, pool),
  ]);
}

/** Deletes what a move between members has left on the one that does not have the data. */
export async function dropSurplus(context: StepContext<LxdClient, Spec, VolumeNotes>): Promise<void> {
  const { member } = context.object.notes;
  if (!member) return;
  const copies = await copiesOf(context, context.object);
  for (const copy of copies.some(({ target }) => target === member) ? copies : []) {
    if (copy.target === member) continue;
    const route = volumes.routeTo(context, copy);
    const work = () => unlessMissing(retryWrite(context, 'DELETE', route));
    await context.step(`delete on ${copy.target}`, work, [lockOn(context, route)]);
  }
  await context.note({ member: undefined });
}

/** LXD 5.0 has no call for this, so it is a migration and a delete. The updates of its users attach it again. */
async function moveToMember(context: Context, from: Spec, to: Spec): Promise<void> {
  const { mark } = context.object;
  const users = await usersAt(context, from);
  // The server would take it from a running instance without a word.
  refuseWriters(users.map(({ instance }) => instance));
  await context.note({ member: from.target });
  for (const user of users) {
    const specs = specsOfUser(context, user);
    const references = referencesIn(specs).filter(({ address }) => address === mark.address);
    await editUser(context, `detach from ${user.instance.name}`, user, (now) =>
      detached(withFormerMember(withMoving(now), from.target), specs, references),
    );
  }
  const work = () => migrateVolume({ ...context, spec: from }, { ...context, spec: to }, mark);
  await context.step(`copy to ${to.target}`, work, poolLocks(context, nameIn(to.pool)));
  await context.note({ member: to.target });
  await dropSurplus(context);
}

/** The member that it came from, for as long as an instance that declares it has not finished that move. */
async function formerMember(context: Context): Promise<string | undefined> {
  const { address } = context.object.mark;
  for (const { kind, id, formerSpecs } of context.recorded()) {
    if (kind !== 'lxd.instance' || !referencesIn(formerSpecs).some((one) => one.address === address)) continue;
    for (const project of new Set(formerSpecs.map((spec) => projectOf(context, spec as Partial<InstanceSpec>))))
      for (const instance of await instancesIn(context, project)) {
        const member = uuidOf(instance) === id && beforeMove(instance)?.member;
        if (member) return member;
      }
  }
  return undefined;
}

/** Returns the spec with the member that it is on afterwards. */
export async function moveVolume(context: UpdateContext<LxdClient, Spec, VolumeNotes>): Promise<Spec> {
  const { spec, seen } = context;
  await dropSurplus(context);
  const here = seen.values.target ?? undefined;
  // The manifest from before a move may give only the instance a target, which could not have the volume there.
  const isCalledOff = here && !spec.target && context.changed('target');
  const wanted = { ...spec, target: spec.target ?? (isCalledOff ? await formerMember(context) : undefined) ?? here };
  // What somebody else has moved is where the manifest now says.
  if ('foundAs' in seen || !context.changed('name', 'pool', 'project', 'target')) return wanted;
  const from = { ...(await whereItIs(context, context.object)).spec, target: here };
  const to = { ...spec, target: here };
  const [source, project] = await Promise.all([from, to].map((one) => volumeProject(context, projectOf(context, one))));
  const changesPlace = from.name !== to.name || nameIn(from.pool) !== nameIn(to.pool) || source !== project;
  if (changesPlace || wanted.target !== here)
    await withUsersStopped(context, from, async () => {
      if (changesPlace) await moveOnServer(context, from, to, source === project ? undefined : project);
      if (wanted.target !== here) await moveToMember(context, to, wanted);
    });
  return wanted;
}

/** Gives up its name, which another volume must take before this one can have its new one. */
export async function releaseName(context: Context): Promise<void> {
  const from = (await whereItIs(context, context.object)).spec;
  const to = { ...from, name: parkingName(context.object.mark) };
  if (from.name !== to.name) await withUsersStopped(context, from, () => moveOnServer(context, from, to));
}
