/** Brings an instance that exists in line with its spec. */

import type { Claim, Reference } from '../../../../sdk/index.ts';
import { forgetReplacedHostKey } from '../../../../toolkit/machine/access/known-host.ts';
import { isDefinite } from '../../../../util/errors.ts';
import { mapValues } from '../../../../util/json.ts';
import { endMove, moveInPlace, whileStopped } from '../moves/in-place.ts';
import { isMoving, parkingName } from '../moves/marker.ts';
import { withBorrowed, withoutBorrowed } from '../nics/borrowed.ts';
import { nicsInTheWay } from '../nics/changes.ts';
import {
  hasUnplugged,
  pluggedIn,
  withIdIfUnchanged,
  withMacsPinned,
  withMacsUnpinned,
  withUnplugged,
} from '../nics/unplugged.ts';
import { type Config, overlay, pick } from '../shared/config.ts';
import { detached, withDevices } from '../shared/detached.ts';
import { isRoot, leavingNames, rawDevices, rootPool } from '../shared/devices.ts';
import { descriptionFor } from '../shared/entity.ts';
import { type Host, nameIn } from '../shared/scope.ts';
import { deviceClaims, NAME_CLAIM, sameClaim } from './claims.ts';
import type { InstanceDetachContext, InstanceUpdateContext } from './contexts.ts';
import { setupNeedsRestart } from './effects.ts';
import { reseeded } from './first-boot.ts';
import { InstanceHandle } from './handle.ts';
import { expandedSetup, layered, profilesIn } from './profiles.ts';
import { type Instance, isRunning, isSuspended, type LocatedInstance } from './read.ts';
import { configOf } from './schema.ts';

/** The fields that are written with a PUT of the instance. */
const SETTINGS = [
  'description',
  'profiles',
  'memory',
  'vcpus',
  'autostart',
  'ephemeral',
  'config',
  'devices',
  'acls',
] as const;

export function revised(
  current: Instance,
  { spec, formerSpecs: applied, object }: Pick<InstanceUpdateContext, 'spec' | 'formerSpecs' | 'object'>,
): Instance {
  const { revived } = object.notes;
  const formerSpecs = revived ? [...applied, { ...object.spec, ...revived }] : applied;
  const dropsProfiles = formerSpecs.some(({ profiles }) => profiles);
  const pool = rootPool(current.expanded_devices);
  const declared = formerSpecs.map((former) => former.devices);
  const { config, devices } = withDevices(withoutBorrowed(pluggedIn(current)), declared, spec.devices);
  return {
    ...current,
    description: descriptionFor(current.description, spec, formerSpecs),
    ephemeral: spec.ephemeral,
    profiles: spec.profiles?.map(nameIn) ?? (dropsProfiles ? ['default'] : current.profiles),
    config: overlay(config, formerSpecs.map(configOf), configOf(spec)),
    // The root disk stays in the pool that somebody may have moved it to.
    devices: mapValues(devices, (device) => (pool && isRoot(device) ? { ...device, pool } : device)),
  };
}

/** Whether the instance takes `next` only at a start, judged by what its profiles hold now. */
async function takesRestart(host: Host, { instance, route }: LocatedInstance, next: Instance): Promise<boolean> {
  const before = { config: instance.expanded_config, devices: instance.expanded_devices };
  return setupNeedsRestart(instance.type, before, await expandedSetup(host, route.project ?? '', next.profiles, next));
}

/**
 * The plan cannot see into profiles, so it announces a restart for any change to the list. The restart happens only if
 * the resulting config or devices need one.
 */
async function needsRestart(context: InstanceUpdateContext, handle: InstanceHandle): Promise<boolean> {
  const needsOne = (effect: string) => effect === 'restart' || (effect === 'data-loss' && handle.isVm);
  const fields = context.changes.filter(({ effect }) => needsOne(effect)).map(({ path }) => path[0]);
  if (fields.some((field) => field !== 'running' && field !== 'profiles')) return true;
  if (!fields.includes('profiles')) return false;
  if (context.object.notes.restart) return true;
  const wasUnplugged = context.seen.unfinished?.restart;
  if (!wasUnplugged && !(await takesRestart(context, handle, revised(handle.instance, context)))) return false;
  await context.note({ restart: true });
  return true;
}

function changedFiles({ changes, spec, formerSpecs }: InstanceUpdateContext): string[] {
  const all = [spec, ...formerSpecs].flatMap(({ files = [] }) => files.map(({ path }) => path));
  const touched = changes.filter(({ path }) => path[0] === 'files' || path[0] === 'file_digests');
  return [...new Set(all)].filter((file) => touched.some(({ path }) => (path[1] ?? file) === file));
}

/** Writes the spec. `mayUnplug` says that the guest will boot afterwards, and so configure its NICs anew. */
async function writeSettings(context: InstanceUpdateContext, handle: InstanceHandle, mayUnplug: boolean) {
  const { instance, route } = handle;
  const write = () => handle.edit('update', (now) => revised(now, context));
  if (!mayUnplug && !hasUnplugged(instance)) return write();
  const profiles = await profilesIn(context, route.project);
  const expanded = (one: Instance) => layered(profiles, one.profiles, one);
  const after = expanded(revised(instance, context)).devices;
  const inTheWay = mayUnplug ? nicsInTheWay(instance.expanded_devices, after) : [];
  if (inTheWay.length > 0) await handle.edit('unplug NICs', (now) => withUnplugged(now, inTheWay, { after }));
  else if (!hasUnplugged(instance)) return write();

  const pinned = (next: Instance) => withMacsPinned(next, expanded(next).devices);
  const updated = (now: Instance) => {
    const next = revised(now, context);
    return pinned(withIdIfUnchanged(next, expanded(pluggedIn(now)), expanded(next)));
  };
  const unpin = () => handle.edit('unpin MACs', withMacsUnpinned);
  await handle.edit('update', updated).catch(async (error: unknown) => {
    if (!isDefinite(error)) throw error;
    await handle.edit('plug NICs in again', (now) => pinned(pluggedIn(now)));
    await unpin();
    if (!handle.isVm && isRunning(instance) && context.spec.running) await handle.powerPolicy(context.spec).restart();
    throw error;
  });
  await unpin();
}

async function reseed(context: InstanceUpdateContext, handle: InstanceHandle): Promise<void> {
  const { client, spec } = context;
  const profiles = await profilesIn(context, handle.route.project);
  if (spec.cloud_init) await forgetReplacedHostKey(context, spec);
  await handle.edit('reseed', (now) => reseeded(client, now, layered(profiles, now.profiles).config, spec));
}

export async function update(context: InstanceUpdateContext): Promise<void> {
  const { spec } = context;
  let handle = await InstanceHandle.get(context);
  const { isVm } = handle;
  // It gets its memory back while its config still fits, and then takes the changes as a running instance does.
  if (spec.running && isSuspended(handle.instance)) {
    await handle.powerPolicy(spec).start();
    handle = await InstanceHandle.get(context);
  }
  handle = await moveInPlace(context, handle);
  const hasMoved = isMoving(handle.instance);
  const policy = handle.powerPolicy(spec);
  const { status } = handle.instance;
  const restarts = status !== 'Stopped' && (context.restartDue || (await needsRestart(context, handle)));
  // A VM refuses most changes while it is on. A container takes them first, so that a bad one costs no downtime.
  const cycle = await policy.cycleFor(context.seen, () => (restarts ? (isVm ? 'shutdown' : 'restart') : 'none'));
  const stopsFrozen = isVm && restarts && status === 'Frozen';
  const files = changedFiles(context);

  const { ephemeral } = handle.instance;
  if (cycle.stops || stopsFrozen) await handle.keepWhileStopped();
  await (stopsFrozen ? policy.shutDown() : cycle.stop());
  if ((cycle.stops && ephemeral) || hasMoved || context.seen.unfinished || context.changed(...SETTINGS)) {
    await cycle.restoreIfRefused(writeSettings(context, handle, restarts || cycle.cold));
    // New settings may renew cloud-init's id too, so the move ends after them.
    if (hasMoved) await endMove(context, handle, (plain) => revised(plain, context));
    if (context.object.notes.revived) await context.note({ revived: undefined });
  }
  if (context.changed('cloud_init')) await cycle.restoreIfRefused(reseed(context, handle));
  if (!isVm) await handle.syncFiles(spec, files);
  await cycle.start();
  if (context.object.notes.restart) await context.note({ restart: false });

  // The plan has warned that a VM which does not run keeps its dropped files.
  if (isVm && (spec.running || spec.files?.length)) await handle.syncFiles(spec, files);
}

/** Gives up a name, addresses and ports that another instance must take before this one can be updated. */
export async function release(context: InstanceDetachContext, claims: readonly Claim[]): Promise<void> {
  const { spec, object } = context;
  const handle = await InstanceHandle.find(context);
  if (!handle) return;
  await handle.edit('release addresses', (now) => {
    // After an edit by hand, the guest still has the lease of the address that was applied.
    const held = [now.devices, rawDevices(spec.devices)]
      .flatMap((devices) => deviceClaims(devices, spec))
      .filter(({ claim }) => claims.some((one) => sameClaim(one, claim)));
    const holds = (name: string, key: string) => held.some((one) => one.device === name && one.key === key);
    const strip = (device: Config, name: string) => pick(device, (key) => !holds(name, key));
    // A new IPv6 address is planned as live, so that NIC must stay plugged in.
    const unplugged = Object.keys(now.devices).filter((name) => holds(name, 'hwaddr') || holds(name, 'ipv4.address'));
    const next = withUnplugged(now, unplugged, { strip });
    const staying = pick(next.devices, (name) => !holds(name, 'listen'));
    return { ...next, devices: mapValues(staying, strip) };
  });
  if (claims.some(({ what }) => what === NAME_CLAIM))
    await whileStopped(context, handle, () => handle.rename(parkingName(object.mark)));
}

/**
 * Lets go of profiles, networks, volumes and ACLs that are deleted before the update. The root disk and the NICs of a
 * leaving profile are borrowed, since an instance cannot be without the first, and goes offline without the others.
 */
export async function detach(context: InstanceDetachContext, targets: readonly Reference[]): Promise<void> {
  const { spec, formerSpecs } = context;
  const handle = await InstanceHandle.find(context);
  if (!handle) return;
  const leaving = formerSpecs.flatMap(({ profiles = [] }) => leavingNames(profiles, targets));
  const letGo = (now: Instance): Instance => {
    const profiles = now.profiles.filter((name) => !leaving.includes(name));
    const next = { ...detached(now, formerSpecs, targets), profiles };
    const isNeeded = (name: string, device = now.expanded_devices[name]) =>
      !Object.hasOwn(now.devices, name) && (isRoot(device) || device?.type === 'nic');
    return profiles.length < now.profiles.length ? withBorrowed(next, pick(now.expanded_devices, isNeeded)) : next;
  };
  const next = letGo(handle.instance);
  if (next.profiles.length < handle.instance.profiles.length && (await takesRestart(context, handle, next))) {
    await context.note({ restart: true });
    if (handle.isVm && isRunning(handle.instance)) {
      await handle.keepWhileStopped();
      await handle.powerPolicy(spec).shutDown();
    }
  }
  await handle.edit('detach', letGo);
}
