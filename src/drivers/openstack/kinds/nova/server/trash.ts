/** A kept server is stopped, and holds on to nothing but its root disk. */

import {
  type KeptObject,
  nameOf,
  type Reference,
  referenceTo,
  type TrashCapability,
} from '../../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { recordOf } from '../../../../../toolkit/records.ts';
import { isTrashName } from '../../../../../toolkit/trash.ts';
import { HostError } from '../../../../../util/errors.ts';
import { own } from '../../../../../util/json.ts';
import { GiB } from '../../../../../util/units.ts';
import type { OpenStackClient } from '../../../api/client.ts';
import { get, type Host, listAll, put } from '../../../api/collection.ts';
import { BOOT_VOLUME, isAttachedTo, volumes } from '../../cinder/collection.ts';
import { keptVolume } from '../../cinder/trash.ts';
import { mergeMetadata, removeMetadata } from '../../shared/metadata.ts';
import { PORT_KEY, TRASH_KEY } from '../../shared/ownership.ts';
import { asKept, keptAs, keptLabel } from '../../shared/trash.ts';
import { type Server, servers, sourceImageId } from '../collections.ts';
import { act, faultOf, idleServer } from './actions.ts';
import type { Notes, OnServer, TrackedServer } from './contexts.ts';
import { volumesOf } from './extras.ts';
import { awaitsConfirmation, endResize } from './flavor.ts';
import { formerPorts, giveUpPorts, heldPorts, portMetadata, portsInMetadata, takePortsBack } from './former-ports.ts';
import { awaitInterfaceRequest } from './interfaces.ts';
import { powerOf } from './power.ts';
import type { Spec } from './schema.ts';
import { deleteCopies } from './snapshots/boot-volume.ts';
import { attachVolume, detachVolume, rootVolumeOf } from './volumes.ts';

const UNSHELVE = { action: { unshelve: null }, caveat: 'it is unshelved and then stopped, which copies its root disk' };

/** Nova detaches no port in these statuses, so each has an action that leaves it. */
const WAYS_OUT: Readonly<Record<string, { action: object; caveat: string }>> = {
  SUSPENDED: { action: { resume: null }, caveat: 'it is resumed and then stopped, so its saved memory is not kept' },
  SHELVED: UNSHELVE,
  SHELVED_OFFLOADED: UNSHELVE,
  RESCUE: { action: { unrescue: null }, caveat: 'its rescue is ended' },
  ERROR: { action: { 'os-stop': null }, caveat: 'it is in ERROR, and the apply fails here if Nova cannot stop it' },
};

function footprint(server: Server) {
  const image = sourceImageId(server);
  return {
    bytes: image ? (server.flavor?.disk ?? 0) * GiB : 0,
    needs: image ? [{ kind: 'openstack.image', id: image }] : [],
  };
}

function ownsBootVolume(host: Host, { id, spec }: TrackedServer): boolean {
  const addressOf = (one?: string) => recordOf(host, one)?.mark.address;
  return addressOf(spec.boot_volume?.volume?.$to) === `${addressOf(id)}${BOOT_VOLUME}`;
}

async function stop(context: OnServer, server: Server): Promise<void> {
  const { id, spec } = context;
  if (server.status === 'SHUTOFF') return;
  if (awaitsConfirmation(server)) await context.step('confirm resize', () => endResize(context, id, 'confirmResize'));
  const { action } = own(WAYS_OUT, server.status) ?? {};
  if (action)
    await context.step(`leave ${server.status}`, async () => {
      const after = await act(context, id, action);
      const remedy = 'Have it repaired. Or turn undo off for one apply, which deletes it for good.';
      if (after.status === 'ERROR') throw new HostError(faultOf(after), 'refused', remedy);
    });
  await new PowerPolicy(context, powerOf(context, id), spec).shutDown();
}

async function reattach(context: OnServer, reference: Reference): Promise<void> {
  const { id, object } = context;
  const volume = await get(context, volumes, reference.$to);
  const isFree = volume && !keptLabel(volumes, volume) && (volume.status !== 'in-use' || volume.multiattach);
  if (isFree || (volume && isAttachedTo(volume, id))) return attachVolume(context, id, reference);
  context.notice(
    `${object.mark.address} comes back without the volume ${nameOf(reference)} that was attached by hand: it has gone, or is not free.`,
  );
}

async function keptServer(host: Host, server: Server): Promise<KeptObject[]> {
  const kept = asKept(servers, server);
  if (!kept || servers.isBeingDeleted?.(server)) return [];
  const { needs, bytes } = footprint(server);
  const root = await rootVolumeOf(host, server);
  const source = root
    ? { boot_volume: { volume: { ...root, address: kept.mark.address + BOOT_VOLUME } } }
    : needs[0] && { image: referenceTo(needs[0].id) };
  const found = {
    ...{ ...kept, bytes, done: ['build'] },
    needs: root ? [{ kind: 'openstack.volume', id: root.$to }] : needs,
    spec: { ...kept.spec, ...source, interfaces: [], volumes: [], running: true },
    notes: { ports: portsInMetadata(server), remadePortsOf: server.id },
  };
  // A kill may have come before its boot volume was labelled.
  const volume = root && (await get(host, volumes, root.$to));
  if (!volume || keptLabel(volumes, volume)) return [found];
  return [found, ...keptVolume(volume, { name: volume.name, until: kept.until })];
}

export const serverTrash: TrashCapability<OpenStackClient, Spec, Notes> = {
  async assess(host, object) {
    const server = await get(host, servers, object.id);
    if (!server || servers.isBeingDeleted?.(server)) return { refusal: 'it has been deleted in Nova' };
    if (!server.image && !ownsBootVolume(host, object))
      return { refusal: 'Nova cannot detach the volume that it boots from, which outlives it and has its data' };
    const staying = (await heldPorts(host, object)).filter(({ stays }) => stays);
    const addresses = staying.flatMap(({ port }) => port.fixed_ips.map(({ ip_address }) => ip_address));
    const caveats = [
      own(WAYS_OUT, server.status)?.caveat,
      addresses.length > 0 &&
        `it holds on to ${addresses.join(', ')}, which it could not get back from another project's network`,
    ];
    return { ...footprint(server), caveat: caveats.filter(Boolean).join('; ') || undefined };
  },

  async keep(context) {
    const { id, object, spec } = context;
    await awaitInterfaceRequest(context, id);
    await deleteCopies(context, id);
    const server = await idleServer(context, id);
    const held = await heldPorts(context, { ...object, id });
    const [ports, attached] = await Promise.all([
      formerPorts(context, held),
      volumesOf(context, server, object.formerSpecs),
    ]);
    await stop(context, server);
    const leaving = attached.filter(
      ({ volume, isAtRisk, goesWithServer }) =>
        volume.$to !== spec.boot_volume?.volume?.$to && (isAtRisk || !goesWithServer),
    );
    const noted = object.notes.volumes ?? [];
    const added = leaving.filter(
      ({ volume, isDeclared }) => !isDeclared && !noted.some(({ $to }) => $to === volume.$to),
    );
    await context.note({ ports, volumes: [...noted, ...added.map(({ volume }) => volume)] });
    await context.step('keep', async () => {
      const { name, label } = keptAs(context, servers, server);
      await mergeMetadata(context, servers, id, { ...label, ...portMetadata(ports) });
      await put(context, servers, id, { name });
    });
    for (const { volume } of leaving) await detachVolume(context, id, volume);
    await giveUpPorts(context, held);
  },

  async restore(context) {
    const { id, spec } = context;
    await awaitInterfaceRequest(context, id);
    const server = await idleServer(context, id);
    const { ports, volumes: added = [] } = context.object.notes;
    if (ports) await takePortsBack(context, ports);
    for (const reference of added) await reattach(context, reference);
    await context.step('restore', async () => {
      if (isTrashName(server.name)) await put(context, servers, id, { name: spec.name });
      const keys = Object.keys(server.metadata).filter((key) => key === TRASH_KEY || key.startsWith(PORT_KEY));
      await removeMetadata(context, servers, id, keys);
    });
    await context.note({ ports: undefined, volumes: undefined });
  },

  find: async (host) => (await Promise.all((await listAll(host, servers)).map((one) => keptServer(host, one)))).flat(),
};
