/** Reports at plan what the server would refuse, or would accept and then fail to start. */

import { hasUnknown, known } from '../../../../sdk/index.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import { equal, own } from '../../../../util/json.ts';
import { suggest } from '../../../../util/suggest.ts';
import { noPoolRemedy } from '../../api/diagnose.ts';
import { imagesIn } from '../image/read.ts';
import { isRemote, pullSource } from '../image/source.ts';
import { checkInstanceMove } from '../moves/instance-check.ts';
import { withoutBorrowed } from '../nics/borrowed.ts';
import { pluggedIn } from '../nics/unplugged.ts';
import { checkMembers } from '../shared/cluster.ts';
import { pick } from '../shared/config.ts';
import {
  missingObjects,
  namesAt,
  reportMissing,
  resourcesOf,
  startObstacles,
  warnOfDroppedKeys,
} from '../shared/device-checks.ts';
import { isRoot, plannedDevices, rawDevices, rootPool } from '../shared/devices.ts';
import { memberOf } from '../shared/entity.ts';
import { notDeleted, notFollowed, notRestored } from '../shared/moved.ts';
import { idOf, isTrue, isUndeclared, plannedName, plannedProject } from '../shared/scope.ts';
import { hasStash } from '../trash/label.ts';
import { stashOf } from '../trash/stash.ts';
import { type DeviceClaim, deviceClaims, sameClaim } from './claims.ts';
import type { InstanceCheckContext } from './contexts.ts';
import { layered, profilesIn } from './profiles.ts';
import { findInstance, type Instance, instancesIn, isSuspended, uuidOf } from './read.ts';

export const DELETE_PROTECTION = {
  message: 'security.protection.delete is set on it',
  remedy: 'Unset that key, and apply again.',
};

async function checkVm(context: InstanceCheckContext): Promise<void> {
  const { client, spec, refuse } = context;
  const { driver, server_clustered } = client.server;
  if (context.changed('type') && !server_clustered && !driver.includes('qemu')) {
    const remedy = 'It needs QEMU, KVM and the vhost_vsock module. Use a container, or another server.';
    return refuse({ path: ['type'], message: 'this server cannot run virtual machines', remedy });
  }
  if (!context.arrives) checkVmFiles(context);
  const cpus = Number(known(spec.vcpus) ?? known(known(spec.config)?.['limits.cpu']));
  const target = known(spec.target);
  // Unless a member is named, a cluster picks one that has enough CPUs.
  if (
    !context.changed('vcpus', 'config', 'target') ||
    !cpus ||
    (server_clustered && (!target || target.startsWith('@')))
  )
    return;
  const host = await resourcesOf(context, target);
  if (!host || host.cpu.total === 0 || cpus <= host.cpu.total) return;
  refuse({
    path: spec.vcpus === undefined ? ['config', 'limits.cpu'] : ['vcpus'],
    message: `a VM cannot have ${cpus} CPUs on a host with ${host.cpu.total}`,
    remedy: `Give it at most ${host.cpu.total}.`,
  });
}

/** Files reach a VM through its agent. Those that are already written are no reason to keep it running. */
function checkVmFiles({ spec, action, changed, refuse, warn }: InstanceCheckContext): void {
  if (spec.running !== false || !changed('files', 'file_digests')) return;
  const remedy = 'Apply this without "running: false" first.';
  if (spec.files !== undefined && known(spec.files)?.length !== 0)
    refuse({
      path: ['files'],
      message: 'files reach a VM through its agent, so it must run while they change',
      remedy,
    });
  else if (action === 'update')
    warn({ path: ['running'], message: 'the dropped files stay in the VM, since it does not run', remedy });
}

async function checkImage(context: InstanceCheckContext, project: string | undefined): Promise<void> {
  const { spec } = context;
  const name = isUndeclared(spec.image) ? known(known(spec.image)?.$to) : undefined;
  if (name === undefined) return;
  if (isRemote(name)) {
    await reportingAt(context, ['image'], () => pullSource(context.client, name));
    return;
  }
  if (project === undefined) return;
  const text = name.replace(/^local:/, '');
  const images = await imagesIn(context, project);
  const aliases = images.flatMap((image) => image.aliases.map((alias) => alias.name));
  if (aliases.includes(text) || images.some(({ fingerprint }) => fingerprint.startsWith(text))) return;
  const remedy = `${suggest(text, aliases)} For a remote image, write it like images:debian/12.`;
  reportMissing(context, 'image', {
    path: ['image'],
    message: `the project ${project} has no image "${text}"`,
    remedy,
  });
}

async function checkProfiles(context: InstanceCheckContext, project: string): Promise<void> {
  for (const [at, profile] of known(context.spec.profiles)?.entries() ?? []) {
    const name = plannedName(profile) ?? '';
    if (!isUndeclared(profile) || name === 'default') continue;
    const names = (await profilesIn(context, project)).map((item) => item.name);
    const [path, id] = [['profiles', at], idOf(context, project, name)];
    if (!names.includes(name))
      reportMissing(context, 'profiles', {
        path,
        message: `the project ${project} has no profile "${name}"`,
        remedy: suggest(name, names),
      });
    else if (context.tracks('lxd.profile', id) && context.leaving.has(id))
      context.refuse({ path, message: `this plan deletes the profile "${name}"`, remedy: 'Keep it in the manifest.' });
  }
}

/**
 * The devices that the instance will have. Those of this state's profiles are left out, since the plan may change them,
 * and they have their own check. `complete` says that none is left out or unknown.
 */
async function futureDevices(context: InstanceCheckContext, project: string, current: Instance | undefined) {
  const { spec, object } = context;
  const formerSpecs = object?.formerSpecs ?? [];
  const keepsProfiles = current && !formerSpecs.some(({ profiles }) => profiles);
  const names = known(spec.profiles)?.map(plannedName) ?? (keepsProfiles ? current.profiles : ['default']);
  const all = await profilesIn(context, project);
  const isSettled = (name = '') =>
    all.some((one) => one.name === name) && !context.tracks('lxd.profile', idOf(context, project, name));
  // A profile that is left out may override the earlier ones.
  const settled = names.slice(names.findLastIndex((name) => !isSettled(name)) + 1) as string[];
  const present = current ? withoutBorrowed(pluggedIn(current)).devices : {};
  const ofOthers = pick(present, (name) => !formerSpecs.some(({ devices }) => Object.hasOwn(devices, name)));
  const inherited = known(spec.profiles ?? []) && known(spec.devices) ? layered(all, settled).devices : {};
  const declared = plannedDevices(spec.devices);
  const isKnown =
    known(spec.devices) && Object.values(declared).every((one) => one && !hasUnknown([one.type, one.path]));
  return {
    devices: { ...inherited, ...ofOthers, ...declared },
    complete: isKnown && known(spec.profiles ?? []) && settled.length === names.length,
  };
}

function memberAfter({ spec, changed }: InstanceCheckContext, current: Instance | undefined): string | undefined {
  const [wanted, now] = [known(spec.target), current && memberOf(current)];
  return changed('target') ? (wanted ?? now) : (now ?? wanted);
}

/** Whether the manifest has a root device, or drops one. The rule for `devices` has then judged the pool. */
function decidesRootPool({ spec, object, changed }: InstanceCheckContext): boolean {
  const specs = changed('profiles') ? [spec] : [spec, ...(object?.formerSpecs ?? [])];
  return specs.some(({ devices }) => Object.values(plannedDevices(devices)).some(isRoot));
}

/** `current` is the instance that is updated in place. */
async function checkDevices(context: InstanceCheckContext, project: string, current: Instance | undefined) {
  const { spec, action, impact, object, refuse, warn } = context;
  const { devices, complete } = await futureDevices(context, project, current);
  const root = Object.values(devices).find(isRoot);
  const pool = current && rootPool(current.expanded_devices);
  if (complete && !root) {
    const [first] = (await namesAt(context, { path: ['storage-pools'] })) ?? [{ name: 'default' }];
    const remedy = first
      ? `Add "root: { type: disk, path: /, pool: ${first.name} }" to its devices, or list a profile that has one.`
      : noPoolRemedy(context.client);
    reportMissing(context, 'devices', { path: ['devices'], message: 'it would have no root disk', remedy });
  } else if (complete && pool && root?.pool !== pool && !decidesRootPool(context)) {
    const message = `its root disk is in the pool "${pool}", and its profiles name "${root?.pool}"`;
    refuse({
      path: ['devices'],
      message,
      remedy: `Give it a root device: in "${pool}" to leave the disk there, or in "${root?.pool}" with lifecycle.keep_data to move it. Or use --replace.`,
    });
  }

  // A plan that takes an instance down must be able to bring it up again. Any other loses nothing by trying.
  const isOn = current !== undefined && (current.status !== 'Stopped' || isSuspended(current));
  const boots = known(spec.running) !== false && (!isOn || impact === 'restart' || impact === 'data-loss');
  const comesBack = boots && (action === 'replace' || isOn || context.arrives === true);
  const applied = rawDevices(object?.spec.devices ?? {});
  const target = memberAfter(context, current);
  for (const [name, problem] of await startObstacles(context, devices, spec.devices, target)) {
    const isEdited = problem.path.length > 0 && !equal(own(applied, name), own(devices, name));
    if (comesBack || (isOn && isEdited && known(spec.running) !== false)) reportMissing(context, 'devices', problem);
    else if (boots || isEdited) warn(problem);
  }
  // LXD accepts a copy that has the same addresses, and then starts neither instance.
  if (comesBack) await checkAddresses(context, project, current, deviceClaims(devices, spec));
  else if (context.changed('devices')) await checkAddresses(context, project, current, newClaims(context, current));
}

/** The addresses that the instance does not have yet, and that this plan does not free. */
function newClaims({ spec, isFreed }: InstanceCheckContext, current: Instance | undefined): DeviceClaim[] {
  const held = deviceClaims(current?.devices ?? {}, spec);
  return deviceClaims(plannedDevices(spec.devices), spec).filter(
    ({ claim }) => !isFreed(claim) && !held.some((one) => sameClaim(one.claim, claim)),
  );
}

/** Refuses an address or a MAC that another instance has, and does not give up in this plan. */
async function checkAddresses(
  context: InstanceCheckContext,
  project: string,
  current: Instance | undefined,
  claims: readonly DeviceClaim[],
) {
  const { spec, leaving, object } = context;
  const wanted = claims.filter(({ claim }) => !claim.mayRepeat);
  if (wanted.length === 0) return;
  const member = memberAfter(context, current);
  for (const other of await instancesIn(context, project)) {
    // LXD lets a replica that has kept the UUID have the same addresses.
    const id = uuidOf(other);
    if (id === object?.id || leaving.has(id) || memberOf(other) !== member) continue;
    const theirs = deviceClaims(other.expanded_devices, spec);
    for (const { claim, device, key } of wanted) {
      const givesItUp = context.tracks('lxd.instance', id) && context.isFreed(claim);
      if (givesItUp || !theirs.some((one) => sameClaim(one.claim, claim))) continue;
      const message = `the instance ${other.name} already has this ${claim.what} on the network`;
      context.refuse({ path: ['devices', device, key], message, remedy: 'Choose another, or take it from that one.' });
    }
  }
}

/** A kept instance has let go of its profiles and devices, so a restore checks them as if they were new. */
function forRestore(context: InstanceCheckContext): InstanceCheckContext {
  const isGivenBack = (field: string) => field === 'profiles' || field === 'devices';
  return { ...context, changed: (...fields) => fields.some(isGivenBack) || context.changed(...fields) };
}

export async function check(given: InstanceCheckContext): Promise<void> {
  const context = given.object?.kept ? forRestore(given) : given;
  const { spec, action, object } = context;
  const found = object?.id === undefined ? undefined : await findInstance(context, object);
  const foundAs = found?.mayBeCopy && `the instance "${idOf(context, found.route.project, found.instance.name)}"`;
  if (action === 'delete') {
    if (foundAs) context.warn(notDeleted(foundAs));
    else if (isTrue(found?.instance.expanded_config['security.protection.delete']))
      context.refuse({ path: [], ...DELETE_PROTECTION });
    return;
  }
  // A project that does not exist yet has no images, profiles or networks to check.
  const isNew = spec.project !== undefined && typeof known(spec.project)?.$to !== 'string';
  const project = isNew ? undefined : plannedProject(context, spec);
  if (foundAs && object?.kept) return context.refuse(notRestored(foundAs));
  if (foundAs && action === 'update' && found.route.project !== project) return context.refuse(notFollowed(foundAs));
  if (context.changed('target')) await checkMembers(context, 'target', [spec.target]);
  if (spec.type === 'virtual-machine') await checkVm(context);
  if (context.changed('image') && !context.arrives) await checkImage(context, project);
  if (action === 'update' && found && !object?.kept) await checkInstanceMove(context, found, project);
  if (!project) return;
  if (context.changed('profiles', 'project')) await checkProfiles(context, project);

  const instance = action === 'update' ? found?.instance : undefined;
  const current = instance && hasStash(instance) ? { ...instance, profiles: stashOf(instance).profiles } : instance;
  await checkDevices(context, project, current);
  if (!context.changed('devices', 'project')) return;
  if (current) warnOfDroppedKeys(context, withoutBorrowed(pluggedIn(current)).devices);
  for (const problem of await missingObjects(context, project, spec.devices))
    reportMissing(context, 'devices', problem);
}
