import { HostError, UserError } from '../../../../../../util/errors.ts';
import { fetch, fetchExisting, findByNameOrId, type Host, post, remove } from '../../../../api/collection.ts';
import { unless } from '../../../../api/errors.ts';
import { retryOnConflict } from '../../../../api/waits.ts';
import { deleteVolume, failure, uploadToGlance } from '../../../cinder/actions.ts';
import { idleVolume, snapshots, volumeImageId, volumes } from '../../../cinder/collection.ts';
import { deleteSnapshot, idleSnapshot, isOurSnapshot, snapshotsOf } from '../../../cinder/snapshots.ts';
import { COPY_PREFIX, images } from '../../../glance/collection.ts';
import { mergeMetadata } from '../../../shared/metadata.ts';
import { SNAPSHOT_KEY, sourceMetadata } from '../../../shared/ownership.ts';
import type { Server } from '../../collections.ts';
import { idleServer } from '../actions.ts';
import type { OnServer, ServerStep } from '../contexts.ts';
import { fullName, type RootDisk, rebuild, shortName } from './root-disk.ts';

/** The microversions of the Zed release, from which a rebuild can write another image to a boot volume. */
const NOVA_REIMAGE = 93;
const CINDER_REIMAGE = { 'openstack-api-version': 'volume 3.68' };

const copyName = (serverId: string) => COPY_PREFIX + serverId;

async function canReimage({ client }: Host): Promise<boolean> {
  if ((await client.novaVersion()) < NOVA_REIMAGE) return false;
  return !!(await unless([406], client.call('Cinder', 'GET', 'limits', { headers: CINDER_REIMAGE })));
}

/** Deletes the copies of a revert that has ended, or was interrupted. */
export async function deleteCopies(context: ServerStep, serverId: string): Promise<void> {
  if (!context.object.notes.hasCopies) return;
  await context.step('delete the copies of a snapshot', async () => {
    await idleServer(context, serverId);
    for (const { id } of await findByNameOrId(context, volumes, copyName(serverId))) await deleteVolume(context, id);
    for (const { id } of await findByNameOrId(context, images, copyName(serverId))) await remove(context, images, id);
  });
  await context.note({ hasCopies: undefined });
}

/** Returns the id of an image that holds the snapshot's data. */
async function copyToImage(host: Host, name: string, snapshot_id: string): Promise<string> {
  const { size } = await fetchExisting(host, snapshots, snapshot_id);
  const id = await post(host, volumes, { name, size, snapshot_id, metadata: { [SNAPSHOT_KEY]: snapshot_id } });
  const copy = await idleVolume(host, id);
  if (copy.status !== 'available') throw await failure(host, copy, 'make a volume from the snapshot');
  const image_id = await uploadToGlance(host, id, name);
  const after = await idleVolume(host, id);
  if ((await fetch(host, images, image_id))?.status === 'active') return image_id;
  throw await failure(host, after, 'upload a copy of the snapshot to Glance');
}

async function revert(context: OnServer, volumeId: string, snapshotId: string): Promise<void> {
  const { id } = context;
  await context.note({ hasCopies: true });
  let imageRef = '';
  await context.step('copy the snapshot', async () => {
    imageRef = await copyToImage(context, copyName(id), snapshotId);
  });
  await context.step('rebuild', async () => {
    const volume = await fetchExisting(context, volumes, volumeId);
    const shown = [volume.volume_image_metadata?.image_id ?? '', imageRef];
    await mergeMetadata(context, volumes, volumeId, sourceMetadata(volumeImageId(volume), ...shown));
    await rebuild(context, id, { imageRef }, NOVA_REIMAGE);
  });
  await deleteCopies(context, id);
}

export function bootVolume(host: Host, server: Server, volume_id: string): RootDisk {
  return {
    list: async () =>
      (await snapshotsOf(host, volume_id)).map((snapshot) => ({
        id: snapshot.id,
        name: isOurSnapshot(snapshot) ? shortName(snapshot.name) : snapshot.name || snapshot.id,
        // Cinder's times are in UTC, and do not say so.
        createdAt: Date.parse(`${snapshot.created_at}Z`),
        isWhole: snapshot.status === 'available',
        isOurs: isOurSnapshot(snapshot),
      })),

    async check(action) {
      const copies =
        'the snapshot is copied to a volume, to an image and then to the boot volume, which takes time and quota';
      if (await canReimage(host)) return action === 'revert' ? [copies] : [];
      const why = 'this cloud cannot revert a boot volume, which needs Nova and Cinder of the Zed release or later';
      const remedy =
        'Run "openstack volume create --snapshot", and attach that volume or name it in boot_volume.volume.';
      if (action === 'revert') throw new UserError(why, remedy);
      return [`${why}, but a new volume can be made from the snapshot`];
    },

    async create(short) {
      const name = fullName(server, short);
      const fields = { name, volume_id, force: true, metadata: { [SNAPSHOT_KEY]: name } };
      const id = await retryOnConflict(host, () => post(host, snapshots, fields));
      if ((await idleSnapshot(host, id))?.status === 'available') return false;
      await deleteSnapshot(host, id);
      throw new HostError('Cinder could not make the snapshot', 'refused', 'See "openstack volume message list".');
    },

    revert: (context, id) => revert(context, volume_id, id),
    delete: (id) => deleteSnapshot(host, id),
  };
}
