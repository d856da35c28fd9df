/** A server that boots from an image has its snapshots in Glance, and is rebuilt from one to revert. */
import * as z from 'zod';
import { recordOf } from '../../../../../../toolkit/records.ts';
import { parseJsonReply } from '../../../../../../transport/reply.ts';
import { HostError } from '../../../../../../util/errors.ts';
import { fetch, fetchExisting, type Host, list, listAll, pathOf, remove } from '../../../../api/collection.ts';
import { retryOnConflict } from '../../../../api/waits.ts';
import { volumes } from '../../../cinder/collection.ts';
import { type GlanceImage, images, isClaimed, isOurImage, TOKEN_KEY } from '../../../glance/collection.ts';
import { MARK_KEY, SNAPSHOT_KEY, SOURCE_KEY, sourceMetadata } from '../../../shared/ownership.ts';
import { type Server, servers, sourceImageId } from '../../collections.ts';
import { idleServer } from '../actions.ts';
import { fullName, type RootDisk, rebuild, shortName } from './root-disk.ts';

const created = z.object({ image_id: z.string() });

async function imagesOf(host: Host, serverId: string): Promise<GlanceImage[]> {
  const filter = { owner: host.client.projectId, instance_uuid: host.bulk ? undefined : serverId };
  const all = await host.once('own images', () => list(host, images, filter));
  return all.filter(({ id, instance_uuid }) => instance_uuid === serverId && !recordOf(host, id));
}

/** The images that go with a server: the snapshots that vmctl made, unless somebody has found another use for them. */
export async function imagesGoingWith(host: Host, serverId: string): Promise<GlanceImage[]> {
  const ours = (await imagesOf(host, serverId)).filter((one) => isOurImage(one) && !isClaimed(one));
  if (ours.length === 0) return [];
  const used = new Set([
    ...(await listAll(host, servers)).flatMap(({ id, image }) => (id !== serverId && image ? image.id : [])),
    ...(await listAll(host, volumes)).map((volume) => volume.volume_image_metadata?.image_id),
  ]);
  return ours.filter(({ id }) => !used.has(id));
}

export function localDisk(host: Host, server: Server): RootDisk {
  const { id } = server;
  // A shelved server's root disk is itself such an image.
  const isItsDisk = ({ name }: GlanceImage) => server.status.startsWith('SHELVED') && name.endsWith('-shelved');
  return {
    list: async () =>
      (await imagesOf(host, id))
        .filter((image) => !isItsDisk(image))
        .map((image) => ({
          id: image.id,
          name: isOurImage(image) ? shortName(image.name) : image.name,
          createdAt: Date.parse(image.created_at),
          isWhole: image.status === 'active',
          isOurs: isOurImage(image),
        })),

    check: async (action) =>
      server.flavor?.ephemeral
        ? [`the snapshot leaves out its ephemeral disk, which ${action === 'revert' ? 'is erased' : 'a revert erases'}`]
        : [],

    async create(short) {
      const name = fullName(server, short);
      // Nova copies the properties of the server's image, so the mark of a declared one must be blanked.
      const metadata = { [SNAPSHOT_KEY]: name, [SOURCE_KEY]: sourceImageId(server), [MARK_KEY]: '', [TOKEN_KEY]: '' };
      const call = { json: { createImage: { name, metadata } } };
      const body = await retryOnConflict(host, () =>
        host.client.call('Nova', 'POST', pathOf(servers, id, 'action'), call),
      );
      await idleServer(host, id);
      const image = await fetch(host, images, parseJsonReply(created, body, 'Nova').image_id);
      // Without this property, Nova carries on in silence when the agent does not answer.
      if (image?.status === 'active') return /^(yes|true|on|1)$/i.test(String(image.os_require_quiesce));
      if (image) await remove(host, images, image.id);
      const remedy = 'See "openstack server event list", and whether Glance has room for it.';
      throw new HostError('Nova could not make the snapshot', 'refused', remedy);
    },

    revert: (context, imageRef) =>
      context.step('rebuild', async () => {
        const now = await idleServer(host, id);
        const image = await fetchExisting(host, images, imageRef);
        const source = isOurImage(image) ? String(image[SOURCE_KEY]) : sourceImageId(now);
        await rebuild(host, id, { imageRef, metadata: { ...now.metadata, ...sourceMetadata(source, imageRef) } });
      }),

    delete: (imageId) => remove(host, images, imageId),
  };
}
