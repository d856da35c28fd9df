/** Brings an instance that exists in line with its spec. */

import type { Reference } from '../../../../sdk/index.ts';
import { mapValues } from '../../../../util/json.ts';
import { withoutAcls } from '../shared/acl-use.ts';
import { MARK_KEY, overlay, pick } from '../shared/config.ts';
import { isAmong, isRoot, overlayDevices, withoutUsers } from '../shared/devices.ts';
import { descriptionFor } from '../shared/entity.ts';
import { nameIn } from '../shared/scope.ts';
import type { InstanceObjectContext, InstanceUpdateContext } from './contexts.ts';
import { setupNeedsRestart } from './effects.ts';
import { InstanceHandle } from './handle.ts';
import { expandedSetup } from './profiles.ts';
import type { Instance } from './read.ts';
import { configOf } from './schema.ts';

/** Names the root disk that `detach` copied into the instance from a profile that is being replaced. */
const BORROWED_KEY = `${MARK_KEY}.borrowed`;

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

function revised(current: Instance, { spec, formerSpecs }: InstanceUpdateContext): Instance {
  const dropsProfiles = formerSpecs.some(({ profiles }) => profiles);
  const devices = pick(current.devices, (name) => name !== current.config[BORROWED_KEY]);
  return {
    ...current,
    description: descriptionFor(current.description, spec, formerSpecs),
    ephemeral: spec.ephemeral,
    profiles: spec.profiles?.map(nameIn) ?? (dropsProfiles ? ['default'] : current.profiles),
    config: overlay(current.config, [{ [BORROWED_KEY]: '' }, ...formerSpecs.map(configOf)], configOf(spec)),
    devices: overlayDevices(
      devices,
      formerSpecs.map((former) => former.devices),
      spec.devices,
    ),
  };
}

/**
 * The plan cannot see into profiles, so it announces a restart for any change to the list. The restart happens only if
 * the resulting config or devices need one.
 */
async function needsRestart(context: InstanceUpdateContext, { instance, route }: InstanceHandle) {
  const fields = context.changes.filter(({ effect }) => effect === 'restart').map(({ path }) => path[0]);
  if (fields.some((field) => field !== 'running' && field !== 'profiles')) return true;
  if (!fields.includes('profiles')) return false;
  if (context.object.notes.restart) return true;
  const next = revised(instance, context);
  const before = { config: instance.expanded_config, devices: instance.expanded_devices };
  const after = await expandedSetup(context, route.project ?? '', next.profiles, next);
  if (!setupNeedsRestart(instance.type, before, after)) return false;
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
  const { instance, isVm } = handle;
  const cycle = await handle.powerPolicy(spec).cycleFor(context.seen, async () => {
    if (!(await needsRestart(context, handle))) return 'none';
    // A VM refuses most changes while it runs. A container takes them first, so that a bad one costs no downtime.
    return isVm ? 'shutdown' : 'restart';
  });
  const files = changedFiles(context);

  // LXD deletes an ephemeral instance when it stops. The update step sets the flag again.
  if (cycle.stops && instance.ephemeral)
    await handle.edit('keep while stopped', (now) => ({ ...now, ephemeral: false }));
  await cycle.stop();
  if (cycle.stops || context.changed(...SETTINGS))
    await cycle.restoreIfRefused(handle.edit('update', (now) => revised(now, context)));
  if (!isVm) await handle.syncFiles(spec, files);
  await cycle.start();
  if (context.object.notes.restart) await context.note({ restart: false });
  if (isVm && spec.running) await handle.syncFiles(spec, files);
}

export async function detach(context: InstanceObjectContext, targets: readonly Reference[]) {
  const { spec } = context;
  const handle = await InstanceHandle.find(context);
  const leaving = (spec.profiles ?? []).filter((profile) => isAmong(profile, targets)).map(nameIn);
  await handle?.edit('detach', (now) => {
    const kept = mapValues(withoutUsers(now.devices, spec.devices, targets), (device) =>
      withoutAcls(device, targets, spec.acls),
    );
    const profiles = now.profiles.filter((name) => !leaving.includes(name));
    // An instance cannot be without a root disk, even for a moment.
    const [name, root] = Object.entries(now.expanded_devices).find(([, device]) => isRoot(device)) ?? [];
    if (leaving.length === 0 || !name || !root || Object.hasOwn(kept, name)) return { ...now, profiles, devices: kept };
    return { ...now, profiles, devices: { ...kept, [name]: root }, config: { ...now.config, [BORROWED_KEY]: name } };
  });
}
