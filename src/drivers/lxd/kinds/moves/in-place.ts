/** Gives an instance another name, project, cluster member or pool. The server does each, and only to a stopped one. */
import { isDefinite } from '../../../../util/errors.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { isUuid } from '../../../../util/uuid.ts';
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
import { beforeMove, cloudInitId, isMoving, settled } from './marker.ts';

type Context = InstanceDetachContext | InstanceUpdateContext;

/** Puts back autostart and cloud-init's id. Where the server does not take the id, it goes into the meta data. */
export async function endMove(context: Context, handle: InstanceHandle): Promise<InstanceHandle> {
  const isGuarded = !!(await volatileGuard(context, handle.route.project ?? '', handle.instance.type));
  await handle.edit('end the move', (now) => {
    const id = beforeMove(now)?.id ?? cloudInitId(now);
    const next = settled(now, !isGuarded);
    return id !== cloudInitId(now) && (isGuarded || !isUuid(id)) ? withIdPinned(next, id) : next;
  });
  return InstanceHandle.get(context);
}

/** If the server refuses the work, an instance that ran is started again if it can be. */
export async function whileStopped<T>(context: Context, handle: InstanceHandle, work: () => Promise<T>): Promise<T> {
  await handle.standDown(context.spec);
  return work().catch(async (error: unknown) => {
    if (!isDefinite(error) || isMoving(handle.instance)) throw error;
    const now = await endMove(context, await InstanceHandle.get(context));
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

/** A move that is called off may have taken a volume away already. Without a `target`, the instance follows that. */
async function wantedMember(context: InstanceUpdateContext, { instance }: InstanceHandle): Promise<string | undefined> {
  const { spec, client } = context;
  if (spec.target !== undefined) return context.changed('target') ? spec.target : undefined;
  if (!isMoving(instance) || !memberOf(instance)) return undefined;
  for (const { pool, name } of volumesIn(rawDevices(spec.devices))) {
    const route = { path: ['storage-pools', pool, 'volumes', 'custom'], project: projectOf(context, spec) };
    const members = (await client.list(route, entitySchema)).filter((one) => one.name === name).map(memberOf);
    if (members[0] && !members.includes(memberOf(instance))) return members[0];
  }
  return undefined;
}

/** Returns the handle that it has afterwards. If it has moved, it is stopped, and `endMove` must follow. */
export async function moveInPlace(context: InstanceUpdateContext, start: InstanceHandle): Promise<InstanceHandle> {
  const { spec } = context;
  const { instance, route } = start;
  const { name } = spec;
  const project = context.changed('project') ? projectOf(context, spec) : route.project;
  const member = await memberFor(context, await wantedMember(context, start), memberOf(instance));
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
