import { nameOf } from '../../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { HostError, UserError } from '../../../../../util/errors.ts';
import { fetch, type Host, pathOf, remove } from '../../../api/collection.ts';
import { unless } from '../../../api/errors.ts';
import { retryOnConflict, waitFor } from '../../../api/waits.ts';
import { BOOT_VOLUME } from '../../cinder/collection.ts';
import { type GlanceImage, images } from '../../glance/collection.ts';
import { type Server, servers } from '../collections.ts';
import { faultOf } from './actions.ts';
import type { ServerStep, TrackedServer } from './contexts.ts';
import { volumesOf } from './extras.ts';
import { deleteLoosePorts, loosePorts } from './interfaces.ts';
import { powerOf } from './power.ts';
import { deleteCopies } from './snapshots/boot-volume.ts';
import { imagesGoingWith } from './snapshots/local-disk.ts';
import { snapshotsGoingWith } from './snapshots/snapshots.ts';

/** A soft-deleted server keeps its ports and volumes until Nova reclaims it, which may take days. */
function forceDelete({ client }: Host, id: string): Promise<unknown> {
  const call = { json: { forceDelete: null }, repeatable: true };
  return unless([404, 409], client.call('Nova', 'POST', pathOf(servers, id, 'action'), call));
}

/** Its snapshots in Glance go after it, because a store such as Ceph refuses to delete one that it was rebuilt from. */
async function leftImages(host: Host, { id, deleting }: TrackedServer): Promise<GlanceImage[]> {
  return id !== undefined && deleting ? imagesGoingWith(host, id) : [];
}

/** For a server that has gone. If somebody else deleted it, its snapshots stay: they may be all that is left of it. */
export async function hasTraces(host: Host, object: TrackedServer): Promise<boolean> {
  return (await loosePorts(host, object)).length + (await leftImages(host, object)).length > 0;
}

export async function deleteServer(context: ServerStep): Promise<void> {
  const { id } = context.object;
  const server = id === undefined ? undefined : await fetch(context, servers, id);
  if (server) await deleteExisting(context, server);
  await deleteLoosePorts(context);
  for (const { id, name } of await leftImages(context, context.object))
    await context.step(`delete snapshot ${name}`, () => remove(context, images, id));
}

async function deleteExisting(context: ServerStep, server: Server): Promise<void> {
  const { id } = server;
  const { spec, mark } = context.object;
  const root = spec.boot_volume?.volume;
  const ownId = root?.address === mark.address + BOOT_VOLUME ? root.$to : undefined;
  // No plan checks an expiry, and a state may have imported the volume since the server was kept.
  for (const { volume, isAtRisk } of context.object.kept ? await volumesOf(context, server, []) : [])
    if (isAtRisk && volume.$to !== root?.$to)
      throw new UserError(`Nova is set to delete with it the volume ${nameOf(volume)}`, 'Detach that first.');
  const attached = server['os-extended-volumes:volumes_attached'];
  const disksOutliveIt = attached.some((volume) => volume.id !== ownId && !volume.delete_on_termination);
  await new PowerPolicy(context, powerOf(context, id), spec).stopForDelete({ disksOutliveIt });
  await deleteCopies(context, id);
  if (!server.image) {
    const { disk, all } = await snapshotsGoingWith(context, server);
    for (const one of all) await context.step(`delete snapshot ${one.name}`, () => disk.delete(one.id));
  }
  await context.step('delete', async () => {
    await retryOnConflict(context, () => remove(context, servers, id));
    await waitFor(context, async () => {
      const left = await fetch(context, servers, id);
      if (left?.status === 'ERROR' && !left['OS-EXT-STS:task_state'])
        throw new HostError(faultOf(left), 'refused', "Apply again, or ask the cloud's operator.");
      if (left?.status === 'SOFT_DELETED' && !left['OS-EXT-STS:task_state']) await forceDelete(context, id);
      // Nova shows DELETED before it has freed the server's room on its host, and its share of the quota.
      return !left;
    });
  });
}
