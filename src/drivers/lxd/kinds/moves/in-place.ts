/** Gives an instance another name, project, cluster member or pool. The server does each, and only to a stopped one. */
import { isDefinite, UserError } from '../../../../util/errors.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import type { InstanceDetachContext, InstanceUpdateContext } from '../instance/contexts.ts';
import { withIdPinned } from '../instance/first-boot.ts';
import { InstanceHandle } from '../instance/handle.ts';
import { layered, profilesIn } from '../instance/profiles.ts';
import { type Instance, isRunning } from '../instance/read.ts';
import { withBorrowed } from '../nics/borrowed.ts';
import { memberFor } from '../shared/cluster.ts';
import { pick } from '../shared/config.ts';
import { isRoot, rawDevices, rootPool, volumesIn } from '../shared/devices.ts';
import { entitySchema, memberOf } from '../shared/entity.ts';
import { nameIn, projectOf, volatileGuard } from '../shared/scope.ts';
import { beforeMove, cloudInitId, isMoving, settled, withIdHeld } from './marker.ts';

type Context = InstanceDetachContext | InstanceUpdateContext;

/** Puts back autostart and cloud-init's id. Where the server does not take the id, it goes into the meta data. */
export async function endMove(context: Context, handle: InstanceHandle, revise = (plain: Instance) => plain) {
  const { project = '' } = handle.route;
  const isGuarded = !!(await volatileGuard(context, project, handle.instance.type));
  const profiles = await profilesIn(context, project);
  await handle.edit('end the move', (now) => {
    const id = beforeMove(now)?.id ?? cloudInitId(now);
    const next = settled(now, !isGuarded);
    if (id === cloudInitId(next)) return revise(next);
    return revise(withIdPinned({ ...next, expanded_config: layered(profiles, next.profiles, next).config }, id));
  });
}

/** If the server refuses the work, an instance that ran is started again if it can be. */
export async function whileStopped<T>(context: Context, handle: InstanceHandle, work: () => Promise<T>): Promise<T> {
  await handle.standDown(context.spec, withIdHeld);
  return work().catch(async (error: unknown) => {
    if (!isDefinite(error) || isMoving(handle.instance)) throw error;
    const now = await InstanceHandle.get(context);
    await endMove(context, now);
    if (isRunning(handle.instance)) await tolerating(isDefinite, now.powerPolicy(context.spec).start());
    throw error;
  });
}

/** The pool that the manifest now gives the root disk, if this update changes that. */
async function wantedPool(context: InstanceUpdateContext, { profiles }: Instance): Promise<string | undefined> {
  const { spec, formerSpecs, changes } = context;
  const isOfRoot = (name: string) => [spec, ...formerSpecs].some(({ devices }) => isRoot(devices[name]));
  if (!changes.some(({ path: [field, name, key] }) => field === 'devices' && key === 'pool' && isOfRoot(String(name))))
    return undefined;
  const all = await profilesIn(context, projectOf(context, spec));
  return rootPool(rawDevices(spec.devices)) ?? rootPool(layered(all, spec.profiles?.map(nameIn) ?? profiles).devices);
}

/** The volumes that it is to have, with the members that have them. One in a shared pool has none, and is left out. */
async function localVolumes(context: InstanceUpdateContext) {
  const { spec, client } = context;
  const found = volumesIn(rawDevices(spec.devices)).map(async ({ pool, name }) => {
    const route = { path: ['storage-pools', pool, 'volumes', 'custom'], project: projectOf(context, spec) };
    const all = await client.list(route, entitySchema);
    return { name, members: all.flatMap((one) => (one.name === name && memberOf(one)) || []) };
  });
  return (await Promise.all(found)).filter(({ members }) => members.length > 0);
}

/** A move that is called off may have taken a volume away already. Without a `target`, the instance follows that. */
async function newMember(context: InstanceUpdateContext, instance: Instance): Promise<string | undefined> {
  const { target } = context.spec;
  const here = memberOf(instance);
  const wanted = context.changed('target') ? await memberFor(context, target, here) : undefined;
  const member = wanted ?? here;
  if (!member || !(wanted || isMoving(instance))) return undefined;
  const away = (await localVolumes(context)).find(({ members }) => !members.includes(member));
  if (!away) return wanted;
  if (target === undefined) return away.members[0];
  throw new UserError(
    `its volume "${away.name}" is on ${away.members.join(' and ')}, and not on ${member}`,
    'Give both the same target.',
  );
}

/** Returns the handle that it has afterwards. If it has moved, it is stopped, and `endMove` must follow. */
export async function moveInPlace(context: InstanceUpdateContext, start: InstanceHandle): Promise<InstanceHandle> {
  const { spec } = context;
  const { instance, route } = start;
  const { name } = spec;
  const project = context.changed('project') ? projectOf(context, spec) : route.project;
  const member = await newMember(context, instance);
  const pool = await wantedPool(context, instance);
  const changesPool = pool !== undefined && pool !== rootPool(instance.expanded_devices);
  if (project === route.project && !member && !changesPool && name === instance.name) return start;

  return whileStopped(context, start, async () => {
    let handle = start;
    // The server would give it a root device of its own for good. The update drops one that is borrowed.
    if (project !== route.project || changesPool)
      await handle.edit('borrow the root disk', (now) =>
        withBorrowed(
          now,
          pick(now.expanded_devices, (device) => isRoot(now.expanded_devices[device])),
        ),
      );
    if (project !== route.project) handle = await handle.move('move to the project', { project, name });
    if (member) handle = await handle.move('move to the member', { member });
    if (changesPool) handle = await handle.move('move to the pool', { pool });
    return handle.instance.name === name ? handle : handle.rename(name);
  });
}
