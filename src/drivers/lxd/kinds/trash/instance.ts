/** Moves an instance to the trash and back. */

import type { KeptObject, ObjectContext, TrashCapability } from '../../../../sdk/index.ts';
import { needsOf, trashLabel, trashName } from '../../../../toolkit/trash.ts';
import { isDefinite, messageOf } from '../../../../util/errors.ts';
import { mapValues, own } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import type { InstanceNotes } from '../instance/contexts.ts';
import { InstanceHandle } from '../instance/handle.ts';
import { layered, profilesIn } from '../instance/profiles.ts';
import { findInstance, type Instance, instancesIn, type LocatedInstance, routeTo, uuidOf } from '../instance/read.ts';
import type { InstanceSpec } from '../instance/schema.ts';
import { revised } from '../instance/update.ts';
import { rootBytes } from '../moves/instance-check.ts';
import { BORROWED_KEY, withBorrowed } from '../nics/borrowed.ts';
import { isNic } from '../nics/changes.ts';
import { pick } from '../shared/config.ts';
import { rootPool, type Setup } from '../shared/devices.ts';
import { type Host, projectsWith, volatileGuard } from '../shared/scope.ts';
import { hasStash, isInTrash, keptObject, placeNeeds, projectFieldFor, withoutLabel } from './label.ts';
import { type Stash, stashed, stashedImage, stashOf, unstashed, withIdentity } from './stash.ts';

type Context = ObjectContext<LxdClient, InstanceSpec, InstanceNotes>;
type Profiles = readonly (Setup & { name: string })[];

function footprint({ route, instance }: LocatedInstance) {
  return { needs: placeNeeds(route.project, rootPool(instance.expanded_devices)), bytes: rootBytes(instance) };
}

async function caveatFor(host: Host, { route, instance }: LocatedInstance) {
  const key = await volatileGuard(host, route.project ?? '', instance.type);
  return key && `cloud-init may run again after a restore, unless the project has "${key}: allow"`;
}

async function shutDown(context: Context, handle: InstanceHandle): Promise<void> {
  if (handle.instance.status === 'Stopped') return;
  await handle.keepWhileStopped();
  await handle.powerPolicy(context.spec).shutDown();
}

/**
 * LXD gives a NIC that it plugs in a new MAC, and reserves its name and address for that one. So each NIC first comes
 * back with its old MAC as `hwaddr`. The config is written after that, and until then the stash stays.
 */
function withNicsPinned(current: Instance, next: Instance, profiles: Profiles): Instance {
  const expanded = layered(profiles, next.profiles, next).devices;
  const pinned = mapValues(expanded, (device, name) => {
    const hwaddr = next.config[`volatile.${name}.hwaddr`];
    return isNic(device) && hwaddr ? { hwaddr, ...device } : device;
  });
  const config = pick(current.config, (key) => key !== BORROWED_KEY);
  const devices = pick(pinned, (name) => Object.hasOwn(next.devices, name));
  const nics = pick(pinned, (name) => isNic(pinned[name]));
  return withBorrowed({ ...current, profiles: next.profiles, config, devices }, nics);
}

/** What others had added and the server now refuses, such as a disk whose volume has gone, is left out with a notice. */
async function plugIn(context: Context, handle: InstanceHandle, stash: Stash, profiles: Profiles): Promise<void> {
  const { spec, object } = context;
  const restored = (now: Instance) =>
    revised(unstashed(now, spec.devices, stash), { spec, object, formerSpecs: object.formerSpecs });
  try {
    await handle.edit('plug in', (now) => withNicsPinned(now, restored(now), profiles));
  } catch (error) {
    const [, name = ''] = /(?:device|validation failed for) "([^"]+)"/i.exec(messageOf(error)) ?? [];
    const isDeclared = Object.hasOwn(spec.devices, name);
    const device = own(stash.devices, name);
    if (!isDefinite(error) || !device || (isDeclared && Object.keys(device).length === 1)) throw error;
    const what = isDeclared ? 'the keys that were added by hand to' : 'the hand-made';
    context.notice(`${spec.name} comes back without ${what} device "${name}": ${messageOf(error)}`);
    const rest = { ...stash, devices: pick(stash.devices, (other) => other !== name) };
    return plugIn(context, handle, rest, profiles);
  }
  await handle.edit('unlabel', restored);
}

export async function restore(context: Context): Promise<void> {
  const { spec } = context;
  let handle = await InstanceHandle.get(context);
  const stash = hasStash(handle.instance) ? stashOf(handle.instance) : undefined;
  if (stash || handle.instance.name !== spec.name) await shutDown(context, handle);
  if (handle.instance.name !== spec.name) handle = await handle.rename(spec.name);
  if (!stash) return handle.edit('unlabel', (now) => ({ ...now, config: withoutLabel(now.config) }));

  const profiles = await profilesIn(context, handle.route.project);
  const gone = stash.profiles.filter((name) => !profiles.some((profile) => profile.name === name));
  if (context.object.formerSpecs.every((one) => !one.profiles))
    for (const name of gone) context.notice(`${spec.name} comes back without the profile "${name}", which has gone.`);
  const left = stash.profiles.filter((name) => !gone.includes(name));
  // A recovered record does not say that the manifest has dropped its profiles.
  const present = gone.length > 0 && left.length === 0 ? ['default'] : left;
  await plugIn(context, handle, { ...stash, profiles: present }, profiles);
}

function asKept(host: Host, project: string, instance: Instance): KeptObject[] {
  const spec = { type: instance.type, devices: {}, ...projectFieldFor(host, project) };
  const found = keptObject(uuidOf(instance), instance, spec);
  if (!found || !isInTrash(instance)) return [];
  const { needs, bytes } = footprint({ route: routeTo(project, instance.name), instance });
  const image = stashedImage(instance);
  return [{ ...found, bytes, needs: image ? [...needs, { kind: 'lxd.image', id: image }] : needs }];
}

export const trash: TrashCapability<LxdClient, InstanceSpec, InstanceNotes> = {
  async assess(host, object) {
    const found = await findInstance(host, object);
    if (!found || found.mayBeCopy) return { refusal: 'it is gone from its place' };
    if (found.instance.ephemeral || object.spec.ephemeral) return { refusal: 'it is ephemeral' };
    const { needs, bytes } = footprint(found);
    return {
      bytes,
      needs: [...needs, ...needsOf('lxd.image', object.spec.image)],
      caveat: await caveatFor(host, found),
    };
  },

  async keep(context) {
    const { spec, object, until } = context;
    let handle = await InstanceHandle.get(context);
    await shutDown(context, handle);
    await handle.edit('let go', (now) => stashed(now, object.formerSpecs, trashLabel(spec.name, until)));
    const name = trashName(spec.name, object.mark);
    if (handle.instance.name !== name) handle = await handle.rename(name);
    await handle.edit('keep its identity', withIdentity);
  },

  restore,

  async find(host) {
    const inProject = async (project: string) =>
      (await instancesIn(host, project)).flatMap((instance) => asKept(host, project, instance));
    return (await Promise.all((await projectsWith(host)).map(inProject))).flat();
  },
};
