import { type Claim, known, type LockRequest, nameOf, type Planned, type Reference } from '../../../../../sdk/index.ts';
import { HostError } from '../../../../../util/errors.ts';
import { fetchExisting, get, type Host, pathOf } from '../../../api/collection.ts';
import { unless } from '../../../api/errors.ts';
import { retryOnConflict, waitBriefly } from '../../../api/waits.ts';
import { idleVolume, isAttachedTo, type Volume, volumes } from '../../cinder/collection.ts';
import { idOf, referencesTo } from '../../shared/references.ts';
import { type Server, servers } from '../collections.ts';
import type { ServerStep } from './contexts.ts';
import type { Spec } from './schema.ts';

export function attachedVolumes(host: Host, server: Server): Promise<Reference[]> {
  return referencesTo(
    host,
    volumes,
    server['os-extended-volumes:volumes_attached'].map(({ id }) => id),
  );
}

export async function rootVolumeOf(host: Host, server: Server): Promise<Reference | undefined> {
  if (server.image) return undefined;
  const shown = await attachedVolumes(host, server);
  const devices = await Promise.all(
    shown.map(
      async ({ $to }) =>
        (await get(host, volumes, $to))?.attachments.find(({ server_id }) => server_id === server.id)?.device ?? '',
    ),
  );
  return shown[devices.findIndex((device) => /da$/.test(device))] ?? shown[0];
}

/** Only a declared volume that exists is claimed, because plan cannot tell whether any other can be shared. */
export function volumeClaims({ volumes: list, multiattach }: Planned<Spec>): Claim[] {
  return (known(list) ?? []).flatMap((volume, at) => {
    const value = known(known(volume)?.address);
    return value && !known(multiattach)?.[at] ? { what: 'volume', field: 'volumes', value, mayRepeat: true } : [];
  });
}

/** Cinder refuses to attach a shared volume while it is attaching it to another server. */
export function sharedVolumeLocks({ volumes: list, multiattach }: Spec): LockRequest[] {
  return list
    .filter((_, at) => multiattach?.[at])
    .map(({ $to }) => ({ name: `openstack volume ${$to}`, mode: 'exclusive' }));
}

/** Waits for another server to release the volume, since this apply may be detaching it or deleting that server. */
async function freeVolume(host: Host, id: string, serverId?: string): Promise<Volume> {
  const isFree = (volume: Volume) => volume.status !== 'in-use' || volume.multiattach || isAttachedTo(volume, serverId);
  const volume =
    (await waitBriefly(host, () => idleVolume(host, id).then((one) => isFree(one) && one))) ??
    (await fetchExisting(host, volumes, id));
  if (isFree(volume)) return volume;
  const holders = volume.attachments.map(({ server_id }) => server_id).join(', ');
  throw new HostError(
    `the volume ${volume.name || id} is attached to the server ${holders}`,
    'refused',
    'Detach it there first.',
  );
}

/** Returns the block devices of a create call. Data volumes are included, because cloud-init may need them. */
export async function bootDevices(host: Host, spec: Spec, imageId: string | undefined): Promise<object[] | undefined> {
  const device = async (reference: Reference, boot_index: number) => {
    const { id: uuid } = await freeVolume(host, await idOf(host, volumes, reference));
    return { uuid, boot_index, source_type: 'volume', destination_type: 'volume', delete_on_termination: false };
  };
  const root = spec.boot_volume?.volume;
  if (!root && spec.volumes.length === 0) return undefined;
  return Promise.all([
    root
      ? device(root, 0)
      : { uuid: imageId, boot_index: 0, source_type: 'image', destination_type: 'local', delete_on_termination: true },
    ...spec.volumes.map((reference) => device(reference, -1)),
  ]);
}

/** Nova forgets an attachment a moment after Cinder does, and refuses to attach that volume meanwhile. */
async function untilForgotten(host: Host, id: string, volumeId: string): Promise<void> {
  await waitBriefly(host, async () =>
    (await fetchExisting(host, servers, id))['os-extended-volumes:volumes_attached'].every(
      (other) => other.id !== volumeId,
    ),
  );
}

export function attachVolume(context: ServerStep, id: string, reference: Reference): Promise<void> {
  return context.step(`attach volume ${nameOf(reference)}`, async () => {
    const volumeId = await idOf(context, volumes, reference);
    if (isAttachedTo(await freeVolume(context, volumeId, id), id)) return;
    await untilForgotten(context, id, volumeId);
    const call = { json: { volumeAttachment: { volumeId } } };
    await retryOnConflict(context, () =>
      context.client.call('Nova', 'POST', pathOf(servers, id, 'os-volume_attachments'), call),
    );
    if (isAttachedTo(await idleVolume(context, volumeId), id)) return;
    throw new HostError(
      'Nova could not attach the volume',
      'refused',
      'See "openstack server event list", then apply again.',
    );
  });
}

export function detachVolume(context: ServerStep, id: string, shown: Reference): Promise<void> {
  return context.step(`detach volume ${nameOf(shown)}`, async () => {
    if (!isAttachedTo(await idleVolume(context, shown.$to), id)) return;
    const path = pathOf(servers, id, 'os-volume_attachments', shown.$to);
    await retryOnConflict(context, () => unless([404], context.client.call('Nova', 'DELETE', path)));
    if (isAttachedTo(await idleVolume(context, shown.$to), id))
      throw new HostError(
        'the guest did not let go of the volume',
        'refused',
        'Unmount it in the guest, or stop the server.',
      );
    await untilForgotten(context, id, shown.$to);
  });
}
