/** Brings an instance that exists in line with its spec. */

import type { Reference } from '../../../../model/reference.ts';
import type { ObjectContext, UpdateContext } from '../../../../sdk/kind.ts';
import { isDefinite } from '../../../../util/errors.ts';
import { mapValues } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { withoutAcls } from '../shared/acl-use.ts';
import { MARK_KEY, overlay, pick } from '../shared/config.ts';
import { isAmong, isRoot, overlayDevices, withoutUsers } from '../shared/devices.ts';
import { descriptionFor } from '../shared/entity.ts';
import { nameIn } from '../shared/scope.ts';
import { setupNeedsRestart } from './effects.ts';
import { Machine } from './handle.ts';
import { restart, shutDown } from './power.ts';
import { expanded } from './profiles.ts';
import type { Instance } from './read.ts';
import { configOf, type InstanceSpec } from './schema.ts';

/** Names the root disk that an instance holds in place of a profile which is being replaced. */
const BORROWED_KEY = `${MARK_KEY}.borrowed`;

function revised(current: Instance, { spec, formerSpecs }: UpdateContext<LxdClient, InstanceSpec>): Instance {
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

/** The plan cannot see into profiles, so it announces a restart. It happens only if what they hold needs one. */
async function needsRestart(context: UpdateContext<LxdClient, InstanceSpec>, { instance, route }: Machine) {
  const fields = context.changes.filter(({ effect }) => effect === 'restart').map(({ path }) => path[0]);
  if (fields.some((field) => field !== 'running' && field !== 'profiles')) return true;
  if (!fields.includes('profiles')) return false;
  if (context.object.notes.restart) return true;
  const next = revised(instance, context);
  const before = { config: instance.expanded_config, devices: instance.expanded_devices };
  const after = await expanded(context, route.project ?? '', next.profiles, next);
  if (!setupNeedsRestart(instance.type, before, after)) return false;
  await context.note({ restart: true });
  return true;
}

function changedFiles({ changes, spec, formerSpecs }: UpdateContext<LxdClient, InstanceSpec>): string[] {
  const all = [spec, ...formerSpecs].flatMap(({ files = [] }) => files.map(({ path }) => path));
  const touched = changes.filter(({ path }) => path[0] === 'files' || path[0] === 'file_digests');
  return [...new Set(all)].filter((file) => touched.some(({ path }) => (path[1] ?? file) === file));
}

export async function update(context: UpdateContext<LxdClient, InstanceSpec>): Promise<void> {
  const { spec } = context;
  const machine = await Machine.get(context);
  const { route, instance, isVm } = machine;
  const isUp = instance.status !== 'Stopped';
  const restarts = isUp && spec.running && (await needsRestart(context, machine));
  // A VM refuses most changes while it runs. A container takes them first, so that a bad one costs no downtime.
  const stops = isUp && (!spec.running || (restarts && isVm));
  const files = changedFiles(context);

  if (stops) {
    if (instance.ephemeral) await machine.edit('keep while stopped', (now) => ({ ...now, ephemeral: false }));
    await machine.step('shut down', () => shutDown(context, route, spec.shutdown_timeout));
  }
  if (
    stops ||
    context.changed('description', 'profiles', 'memory', 'vcpus', 'autostart', 'ephemeral', 'config', 'devices', 'acls')
  ) {
    await machine
      .edit('update', (now) => revised(now, context))
      .catch(async (error: unknown) => {
        if (stops && spec.running && isDefinite(error)) await machine.start();
        throw error;
      });
  }
  if (!isVm) await machine.syncFiles(spec, files);
  if (restarts && !stops) await machine.step('restart', () => restart(context, route, spec.shutdown_timeout));
  else if (spec.running && (stops || instance.status !== 'Running')) await machine.start();
  if (context.object.notes.restart) await context.note({ restart: false });
  if (isVm && spec.running) await machine.syncFiles(spec, files);
}

export async function detach(context: ObjectContext<LxdClient, InstanceSpec>, targets: readonly Reference[]) {
  const { spec } = context;
  const machine = await Machine.find(context);
  const leaving = (spec.profiles ?? []).filter((profile) => isAmong(profile, targets)).map(nameIn);
  await machine?.edit('detach', (now) => {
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
