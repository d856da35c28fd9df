/** Brings an instance that exists in line with its spec. */

import type { Reference } from '../../../../sdk/index.ts';
import { detachedDevices } from '../shared/acl-use.ts';
import { overlay, pick } from '../shared/config.ts';
import { isRoot, leavingNames, overlayDevices } from '../shared/devices.ts';
import { descriptionFor } from '../shared/entity.ts';
import { type Host, nameIn } from '../shared/scope.ts';
import { withBorrowed, withoutBorrowed } from './borrowed.ts';
import type { InstanceDetachContext, InstanceUpdateContext } from './contexts.ts';
import { setupNeedsRestart } from './effects.ts';
import { InstanceHandle } from './handle.ts';
import { expandedSetup } from './profiles.ts';
import type { Instance, LocatedInstance } from './read.ts';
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
  { spec, formerSpecs }: Pick<InstanceUpdateContext, 'spec' | 'formerSpecs'>,
): Instance {
  const dropsProfiles = formerSpecs.some(({ profiles }) => profiles);
  const { config, devices } = withoutBorrowed(current);
  return {
    ...current,
    description: descriptionFor(current.description, spec, formerSpecs),
    ephemeral: spec.ephemeral,
    profiles: spec.profiles?.map(nameIn) ?? (dropsProfiles ? ['default'] : current.profiles),
    config: overlay(config, formerSpecs.map(configOf), configOf(spec)),
    devices: overlayDevices(
      devices,
      formerSpecs.map((former) => former.devices),
      spec.devices,
    ),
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
  const fields = context.changes.filter(({ effect }) => effect === 'restart').map(({ path }) => path[0]);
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

export async function update(context: InstanceUpdateContext): Promise<void> {
  const { spec } = context;
  const handle = await InstanceHandle.get(context);
  const { isVm } = handle;
  const cycle = await handle.powerPolicy(spec).cycleFor(context.seen, async () => {
    if (!context.restartDue && !(await needsRestart(context, handle))) return 'none';
    // A VM refuses most changes while it runs. A container takes them first, so that a bad one costs no downtime.
    return isVm ? 'shutdown' : 'restart';
  });
  const files = changedFiles(context);

  if (cycle.stops) await handle.keepWhileStopped();
  await cycle.stop();
  if (cycle.stops || context.seen.unfinished || context.changed(...SETTINGS))
    await cycle.restoreIfRefused(handle.edit('update', (now) => revised(now, context)));
  if (!isVm) await handle.syncFiles(spec, files);
  await cycle.start();
  if (context.object.notes.restart) await context.note({ restart: false });
  if (isVm && spec.running) await handle.syncFiles(spec, files);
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
  const detached = (now: Instance): Instance => {
    const profiles = now.profiles.filter((name) => !leaving.includes(name));
    const next = { ...now, profiles, devices: detachedDevices(now.devices, formerSpecs, targets) };
    const isNeeded = (name: string, device = now.expanded_devices[name]) =>
      !Object.hasOwn(now.devices, name) && (isRoot(device) || device?.type === 'nic');
    return profiles.length < now.profiles.length ? withBorrowed(next, pick(now.expanded_devices, isNeeded)) : next;
  };
  const next = detached(handle.instance);
  if (next.profiles.length < handle.instance.profiles.length && (await takesRestart(context, handle, next))) {
    await context.note({ restart: true });
    if (handle.isVm && handle.instance.status === 'Running') {
      await handle.keepWhileStopped();
      await handle.powerPolicy(spec).shutDown();
    }
  }
  await handle.edit('detach', detached);
}
