/** An image from a server's disk. Nova copies a local one. Cinder uploads only a detached volume, so it gets a clone. */
import * as z from 'zod';
import type { Mark, Reference } from '../../../../sdk/index.ts';
import { parseJsonReply } from '../../../../transport/reply.ts';
import { HostError } from '../../../../util/errors.ts';
import { fetch, findByNameOrId, type Host, pathOf, post } from '../../api/collection.ts';
import { retryOnConflict, waitFor } from '../../api/waits.ts';
import { deleteVolume, failure, uploadToGlance } from '../cinder/actions.ts';
import { idleVolume, isBusy as isVolumeBusy, type Volume, volumes } from '../cinder/collection.ts';
import { type Server, servers } from '../nova/collections.ts';
import { isBusy } from '../nova/server/actions.ts';
import { type CaptureSpec, captureSource } from '../shared/capture.ts';
import type { Create, CreateNotes, Step } from '../shared/contexts.ts';
import { SNAPSHOT_KEY, TRASH_KEY } from '../shared/ownership.ts';
import { createObject } from '../shared/steps.ts';
import { type GlanceImage, images, markProperties } from './collection.ts';

export type CaptureNotes = CreateNotes & {
  /** The id of the server whose local disk Nova copies. */
  server?: string;
  /** It may have a temporary clone of a volume. */
  hasClone?: true;
  /** The properties that it took over from the server's own image, or got from Nova. */
  inherited?: string[];
};

type Context = Create<CaptureSpec & { name: string }, CaptureNotes>;

const created = z.object({ image_id: z.string() });

const cloneName = ({ token }: Mark) => `vmctl-capture-${token}`;

export const clonesFor = (host: Host, mark: Mark) => findByNameOrId(host, volumes, cloneName(mark));

export async function deleteClones(context: Step<unknown, CaptureNotes>): Promise<void> {
  if (!context.object.notes.hasClone) return;
  await context.step('delete the temporary volume', async () => {
    for (const { id } of await clonesFor(context, context.object.mark)) await deleteVolume(context, id);
  });
  await context.note({ hasClone: undefined });
}

/** The new image inherits the properties of the server's, which may have another mark or the label of the trash. */
const ownProperties = (mark: Mark) => ({ ...markProperties(mark), [TRASH_KEY]: '' });

/** Nova has the guest agent freeze the file systems, if the server's image has `hw_qemu_guest_agent`. */
function fromLocalDisk(context: Context, server: Server): Promise<string> {
  const path = pathOf(servers, server.id, 'action');
  return createObject(
    context,
    images,
    async (notes) => {
      notes.server = server.id;
      return { name: context.spec.name, metadata: ownProperties(context.object.mark) };
    },
    async (createImage) => {
      const body = await retryOnConflict(context, () =>
        context.client.call('Nova', 'POST', path, { json: { createImage } }),
      );
      return parseJsonReply(created, body, 'Nova').image_id;
    },
  );
}

async function fromVolume(context: Context, { id: source_volid, size }: Volume): Promise<string> {
  const { mark } = context.object;
  const name = cloneName(mark);
  await context.note({ hasClone: true });
  await context.step('clone the volume', async () => {
    const id =
      (await clonesFor(context, mark))[0]?.id ??
      (await post(context, volumes, { name, size, source_volid, metadata: { [SNAPSHOT_KEY]: name } }));
    const clone = await idleVolume(context, id);
    if (clone.status !== 'available') throw await failure(context, clone, 'clone the volume');
    // An upload takes no properties but these, which so put the mark into the call that creates the image.
    const json = { 'os-set_image_metadata': { metadata: ownProperties(mark) } };
    await context.client.call('Cinder', 'POST', pathOf(volumes, id, 'action'), { json, repeatable: true });
  });
  const [clone] = await clonesFor(context, mark);
  if (!clone) throw new HostError(`the temporary volume ${name} has gone`, 'refused', 'Apply again.');
  return createObject(
    context,
    images,
    async () => ({ name: context.spec.name }),
    ({ name }) => uploadToGlance(context, clone.id, name),
  );
}

export async function beginCapture(context: Context, machine: Reference): Promise<string> {
  const { server, volume } = await captureSource(context, machine, context.spec.from_disk);
  return volume ? fromVolume(context, volume) : fromLocalDisk(context, server);
}

async function isStillCopying(context: Context): Promise<boolean> {
  const { mark, notes } = context.object;
  const server = notes.server && (await fetch(context, servers, notes.server));
  return server ? isBusy(server) : (await clonesFor(context, mark)).some(isVolumeBusy);
}

/** A copy goes on without vmctl. If it fails, the image is deleted or never becomes active. */
export function untilCaptured(context: Context, id: string): Promise<GlanceImage> {
  context.progress('copying the disk');
  return waitFor(context, async () => {
    const mayGoOn = await isStillCopying(context);
    const image = await fetch(context, images, id);
    if (image?.status === 'active') return image;
    if (image && mayGoOn) return false;
    const remedy = 'See "openstack server event list" or "openstack volume message list", and whether Glance has room.';
    throw new HostError('the disk could not be copied to Glance', 'refused', remedy);
  });
}
