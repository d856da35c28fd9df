import type { Claim, Reference } from '../../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { hasId } from '../../../../../toolkit/matching.ts';
import { equal } from '../../../../../util/json.ts';
import { fetchExisting, pathOf, put } from '../../../api/collection.ts';
import { volumes } from '../../cinder/collection.ts';
import { updateMetadata } from '../../shared/metadata.ts';
import { idsOf, refersToSame } from '../../shared/references.ts';
import { servers } from '../collections.ts';
import { idleServer } from './actions.ts';
import type { ServerDetach, ServerUpdate } from './contexts.ts';
import { awaitsConfirmation, chooseFlavor, endEarlierResize, endResize, resize } from './flavor.ts';
import {
  attachMissing,
  awaitInterfaceRequest,
  detachPorts,
  interfaceClaim,
  interfacesOf,
  leavingPorts,
  setSecurityGroups,
} from './interfaces.ts';
import { moveToZone } from './keep-data/zone.ts';
import { powerOf } from './power.ts';
import type { Interface } from './schema.ts';
import { deleteCopies } from './snapshots/boot-volume.ts';
import { attachedVolumes, attachVolume, detachVolume, sharedVolumeLocks } from './volumes.ts';

async function updateLabels(context: ServerUpdate): Promise<void> {
  const { spec, id, client } = context;
  if (context.changed('name', 'description')) {
    const description = context.changed('description') ? (spec.description ?? null) : undefined;
    await context.step('rename', () => put(context, servers, id, { name: spec.name, description }));
  }
  await updateMetadata(context, servers);
  if (context.changed('tags'))
    await context.step('tags', () =>
      client.call('Nova', 'PUT', pathOf(servers, id, 'tags'), { json: { tags: spec.tags ?? [] } }),
    );
}

async function updateVolumes(context: ServerUpdate): Promise<void> {
  const { spec, id, formerSpecs } = context;
  const wanted = await idsOf(context, volumes, spec.volumes);
  const wasOurs = (shown: Reference) =>
    formerSpecs.some((former) => former.volumes.some((written) => refersToSame(written, shown)));
  for (const shown of await attachedVolumes(context, await fetchExisting(context, servers, id)))
    if (wasOurs(shown) && !wanted.includes(shown.$to)) await detachVolume(context, id, shown);
  for (const reference of spec.volumes) await attachVolume(context, id, reference);
}

export async function update(context: ServerUpdate): Promise<void> {
  const { spec, id } = context;
  await deleteCopies(context, id);
  const flavor =
    context.changed('flavor', 'vcpus', 'memory') &&
    (await chooseFlavor(context, spec, { current: await fetchExisting(context, servers, id) }));
  if (flavor) await endEarlierResize(context, flavor);
  await awaitInterfaceRequest(context, id);
  const policy = new PowerPolicy(context, powerOf(context, id), spec);
  if (context.changed('availability_zone') && spec.availability_zone)
    await moveToZone(context, spec.availability_zone, async () => (spec.running ? undefined : policy.shutDown()));
  // A stopped server starts last, so that it boots with its new devices. Any other starts first, because Nova
  // refuses many changes to a server that is paused, suspended, shelved or in ERROR.
  const stopped = (await idleServer(context, id)).status === 'SHUTOFF';
  const cycle = await policy.cycleFor(context.seen);
  await cycle.stop();
  if (!stopped) await cycle.start();
  if (flavor) {
    await context.step('resize', () => resize(context, id, flavor));
    await context.note({ flavor: `${flavor.id} ${flavor.name}` });
  }
  await updateLabels(context);
  if (context.changed('interfaces')) {
    await detachPorts(context, id, await leavingPorts(context, id, interfacesOf(context.formerSpecs), spec.interfaces));
    await attachMissing(context, id, spec);
  }
  if (context.changed('security_groups') || (context.changed('interfaces') && spec.security_groups))
    await setSecurityGroups(context, id, spec);
  if (context.changed('volumes')) await context.withLocks(sharedVolumeLocks(spec), () => updateVolumes(context));
  if (stopped) await cycle.start();
}

/** Detaches interfaces ahead of the update. Returns the server, and the interfaces that stay. */
async function detachEarly(context: ServerDetach, goes: (nic: Interface) => boolean) {
  const { id } = context;
  const found = await idleServer(context, id);
  await awaitInterfaceRequest(context, id);
  const former = interfacesOf(context.formerSpecs);
  const interfaces = former.filter((nic) => !goes(nic));
  const leaving = await leavingPorts(context, id, former, interfaces);
  // Nova detaches no port while a resize awaits confirmation. With none to detach, the update can still revert it.
  if (leaving.size > 0 && awaitsConfirmation(found))
    await context.step('confirm resize', () => endResize(context, id, 'confirmResize'));
  await detachPorts(context, id, leaving);
  return { found, interfaces };
}

export async function release(context: ServerDetach, claims: readonly Claim[]): Promise<void> {
  await detachEarly(context, (nic) => claims.some((one) => equal(one, interfaceClaim(nic))));
  for (const volume of context.formerSpecs.flatMap((spec) => spec.volumes))
    if (claims.some(({ field, value }) => field === 'volumes' && value === volume.address))
      await detachVolume(context, context.id, volume);
}

export async function detach(context: ServerDetach, targets: readonly Reference[]): Promise<void> {
  const { id, formerSpecs } = context;
  const isLeaving = (reference: Reference | undefined) => hasId(targets, reference?.$to);
  const { found, interfaces } = await detachEarly(context, ({ port, network }) => isLeaving(port ?? network));
  for (const shown of (await attachedVolumes(context, found)).filter(isLeaving)) await detachVolume(context, id, shown);
  if (formerSpecs.some(({ security_groups }) => security_groups?.some(isLeaving)))
    await setSecurityGroups(context, id, { interfaces }, (held) => held.filter(($to) => !isLeaving({ $to })));
}
