/** Calls to Cinder that go on after it has answered. */
import * as z from 'zod';
import { parseJsonReply } from '../../../../transport/reply.ts';
import { HostError, UserError } from '../../../../util/errors.ts';
import { fetch, type Host, pathOf, remove, text } from '../../api/collection.ts';
import { unless } from '../../api/errors.ts';
import { waitBriefly, waitFor } from '../../api/waits.ts';
import { idleVolume, isBusy, type Volume, volumes } from './collection.ts';
import { deleteOurSnapshots } from './snapshots.ts';

/** The microversion of the Pike release, which has user messages and can grow attached volumes. */
const PIKE = { 'openstack-api-version': 'volume 3.42' };

const messages = z.object({ messages: z.array(z.object({ user_message: text })) });

export async function failure({ client }: Host, { id, status }: Volume, what: string): Promise<HostError> {
  const call = { headers: PIKE, query: { resource_uuid: id, sort: 'created_at:desc' } };
  const body = await unless([400, 403, 404, 406], client.call('Cinder', 'GET', 'messages', call));
  const reason = body && parseJsonReply(messages, body, 'Cinder').messages[0]?.user_message;
  return new HostError(
    `Cinder could not ${what}, and left it ${status}: ${reason || 'it gave no reason'}`,
    'refused',
    'Correct the cause, then apply again.',
  );
}

/** Runs a volume action unless `isDone` holds already. Throws if `isDone` does not hold afterwards. */
export async function runAction(
  host: Host,
  id: string,
  what: string,
  json: object,
  isDone: (volume: Volume) => boolean,
): Promise<void> {
  if (isDone(await idleVolume(host, id))) return;
  await host.client.call('Cinder', 'POST', pathOf(volumes, id, 'action'), { json, headers: PIKE });
  const after = await idleVolume(host, id);
  if (!isDone(after)) throw await failure(host, after, what);
}

const uploaded = z.object({ 'os-volume_upload_image': z.object({ image_id: z.string() }) });

/** Starts to copy a detached volume to a new image, and returns its id. */
export async function uploadToGlance({ client }: Host, id: string, image_name: string): Promise<string> {
  const json = { 'os-volume_upload_image': { image_name, disk_format: 'raw', container_format: 'bare' } };
  const body = await client.call('Cinder', 'POST', pathOf(volumes, id, 'action'), { json });
  return parseJsonReply(uploaded, body, 'Cinder')['os-volume_upload_image'].image_id;
}

async function idleOrGone(host: Host, id: string): Promise<Volume | undefined> {
  const probe = () => fetch(host, volumes, id).then((found) => (!found || !isBusy(found)) && { found });
  return (await waitFor(host, probe)).found;
}

/** Returns the volume once no server has it. A deleted server releases its volumes a moment later. */
export async function releasedVolume(host: Host, id: string): Promise<Volume | undefined> {
  await waitBriefly(host, async () => (await idleOrGone(host, id))?.status !== 'in-use');
  const found = await idleOrGone(host, id);
  if (found?.status !== 'in-use') return found;
  const holders = found.attachments.map(({ server_id }) => server_id).join(', ');
  throw new UserError(`the volume is attached to the server ${holders}`, 'Detach it there first.');
}

export async function deleteVolume(host: Host, id: string): Promise<void> {
  if (!(await releasedVolume(host, id))) return;
  await deleteOurSnapshots(host, id);
  await remove(host, volumes, id);
  const left = await idleOrGone(host, id);
  if (left) throw await failure(host, left, 'delete the volume');
}
