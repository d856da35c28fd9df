import { shortList } from '../../../../../../toolkit/checks.ts';
import { HostError, isDefinite } from '../../../../../../util/errors.ts';
import { get, type Host } from '../../../../api/collection.ts';
import { unless } from '../../../../api/errors.ts';
import { retryOnConflict, waitBriefly } from '../../../../api/waits.ts';
import { volumes } from '../../../cinder/collection.ts';
import type { Server } from '../../collections.ts';
import { act, idleServer, isBusy, throwIfFailed } from '../actions.ts';
import type { ServerCheck, ServerUpdate } from '../contexts.ts';

/** The microversion of the Train release, from which an unshelve takes a zone. */
const UNSHELVE_TO_ZONE = 77;
const OFFLOADED = 'SHELVED_OFFLOADED';
const SEE_EVENTS = 'See "openstack server event list".';

/** An offloaded server is on no host, and Nova shows the zone that it last asked for. */
export const zoneOf = (server: Server) =>
  (server.status !== OFFLOADED && server['OS-EXT-AZ:availability_zone']) || undefined;

export async function checkZoneChange(context: ServerCheck, server: Server, zone: string): Promise<void> {
  if (zoneOf(server) === zone) return;
  const path = ['availability_zone'];
  const refuse = (message: string, remedy: string) => context.refuse({ path, message, remedy });
  const replace = 'Keep the zone, or use --replace, which loses the data.';
  if ((await context.client.novaVersion()) < UNSHELVE_TO_ZONE)
    return refuse('Nova moves a server to another zone only from the Train release on', replace);
  if (server.flavor?.ephemeral) refuse('a move to another zone would erase its ephemeral disk', replace);
  if (server.locked) refuse('it cannot move while it is locked', 'Run "openstack server unlock".');
  if (!isBusy(server) && !/^(ACTIVE|SHUTOFF|SHELVED)/.test(server.status))
    refuse(`it cannot move while it is ${server.status}`, 'Bring it to ACTIVE or SHUTOFF first.');
  const attached = await Promise.all(
    server['os-extended-volumes:volumes_attached'].map(({ id }) => get(context, volumes, id)),
  );
  const staying = attached.flatMap((volume) =>
    volume && volume.availability_zone !== zone ? volume.name || volume.id : [],
  );
  if (staying.length > 0)
    context.warn({
      path,
      message: `the zone of its volume ${shortList(staying)} does not change, and some clouds attach no volume across zones`,
      remedy: 'If this cloud does not, the apply fails and the server goes back to its zone.',
    });
}

/** A cloud may keep a shelved server on its host, and by default only administrators can end that. */
async function offload(host: Host, id: string): Promise<void> {
  if (!(await idleServer(host, id)).status.startsWith('SHELVED'))
    throwIfFailed(await retryOnConflict(host, () => act(host, id, { shelve: null })));
  const isOffloaded = async () => (await idleServer(host, id)).status === OFFLOADED;
  if (await waitBriefly(host, isOffloaded)) return;
  await unless([403, 409], act(host, id, { shelveOffload: null }));
  if (await isOffloaded()) return;
  throw new HostError('Nova has not released it from its host, so it cannot move', 'refused', SEE_EVENTS);
}

async function unshelve(host: Host, id: string, availability_zone: string | undefined): Promise<void> {
  const { status } = await idleServer(host, id);
  if (!status.startsWith('SHELVED')) return;
  const after = await act(host, id, {
    unshelve: availability_zone && status === OFFLOADED ? { availability_zone } : null,
  });
  throwIfFailed(after);
  if (after.status.startsWith('SHELVED'))
    throw new HostError(`Nova found no host for it in ${availability_zone ?? 'its zone'}`, 'refused', SEE_EVENTS);
  // A scheduler that knows zones only from Placement does not enforce one that has no aggregate.
  if (availability_zone && zoneOf(after) !== availability_zone)
    throw new HostError(`Nova put it in ${zoneOf(after)}, and not in ${availability_zone}`, 'refused', SEE_EVENTS);
}

/** It runs afterwards. If Nova cannot move it, it is put back in its zone. */
export async function moveToZone(context: ServerUpdate, zone: string, settlePower: () => Promise<void>): Promise<void> {
  const { id } = context;
  const present = zoneOf(await idleServer(context, id));
  if (present === zone) return;
  const former = present ?? context.object.notes.formerZone;
  await context.note({ formerZone: former });
  try {
    context.progress(`moving to ${zone}`);
    await context.step('shelve', () => offload(context, id));
    await context.step('unshelve', () => unshelve(context, id, zone));
  } catch (error) {
    if (!isDefinite(error)) throw error;
    await context.step('unshelve in its zone', () => unshelve(context, id, former));
    await settlePower();
    throw error;
  }
}
