/** Reports at plan what the engine would refuse at apply, and which edits will wait for the VM's next run. */

import { known, referenceTo } from '../../../../../sdk/index.ts';
import { byId } from '../../../api/calls.ts';
import { type Entity, NIL } from '../../../api/entity.ts';
import {
  checkName,
  choose,
  clusterNamed,
  domainNamed,
  existing,
  hostsOf,
  idOf,
  profileFor,
  templateFor,
} from '../../shared/names.ts';
import type { VmCheckContext } from '../contexts.ts';
import { groupsPath } from '../devices/memberships.ts';
import { checkDelete, checkUpdate } from './existing.ts';
import { checkHardware } from './hardware.ts';
import { checkStart } from './start.ts';

async function checkDevices(context: VmCheckContext, cluster: Entity): Promise<void> {
  const { spec, changed } = context;
  const inCollection = (collection: string, what: string) => (name: string) =>
    idOf(context, collection, referenceTo(name), what);
  for (const [at, nic] of (changed('interfaces') && known(spec.interfaces)?.entries()) || []) {
    const { profile, network } = known(nic) ?? {};
    if ([profile, network].some((reference) => reference && !existing(reference))) continue;
    const wanted = { profile: existing(profile), network: existing(network) };
    const path = ['interfaces', at, profile ? 'profile' : 'network'];
    await checkName(context, path, profile ?? network, () => profileFor(context, cluster, wanted));
  }
  for (const [at, entry] of (changed('disks') && known(spec.disks)?.entries()) || [])
    await checkName(context, ['disks', at, 'disk'], known(entry)?.disk, inCollection('/disks', 'disk'));
  if (changed('cdrom')) await checkName(context, ['cdrom'], spec.cdrom, inCollection('/disks', 'disk'));
  for (const [at, tag] of known(spec.tags)?.entries() ?? [])
    await checkName(context, ['tags', at], tag, inCollection('/tags', 'tag'));
  for (const [at, group] of known(spec.affinity_groups)?.entries() ?? [])
    await checkName(context, ['affinity_groups', at], group, inCollection(groupsPath(cluster.id), 'affinity group'));
  const inCluster = async () => (await hostsOf(context)).filter((one) => one.link('cluster') === cluster.id);
  for (const [at, host] of known(known(spec.placement)?.hosts)?.entries() ?? [])
    await checkName(context, ['placement', 'hosts', at], host, async (name) =>
      choose(await inCluster(), name, `host in cluster ${cluster.name} named`),
    );
}

/** A kept VM has let go of its devices, so its restore needs them as much as a change to them does. */
function withReleasedDevices(context: VmCheckContext): VmCheckContext {
  const isReleased = (field: string) => ['interfaces', 'disks', 'cdrom'].includes(field);
  if (!context.object?.kept) return context;
  return { ...context, changed: (...fields) => fields.some(isReleased) || context.changed(...fields) };
}

export async function check(context: VmCheckContext): Promise<void> {
  const { spec, action, object } = context;
  const vm = object?.id && action !== 'replace' ? await byId(context, '/vms', object.id) : undefined;
  if (action === 'delete') return vm && object && checkDelete(context, vm, object);
  const cluster = await checkName(context, ['cluster'], spec.cluster, (name) => clusterNamed(context, name));
  if (!cluster) return;
  await checkDevices(withReleasedDevices(context), cluster);
  if (action === 'update') {
    await checkStart(withReleasedDevices(context), cluster, undefined);
    await checkHardware(context, cluster, vm);
    return vm && object && checkUpdate(context, vm, object);
  }
  const declared = known(spec.template)?.address && known(known(spec.template)?.$to);
  const template = await checkName(context, ['template'], spec.template, (name) =>
    templateFor(context, referenceTo(name), cluster),
  );
  const source = spec.template ? (template ?? declared) : NIL;
  await checkStart(context, cluster, source);
  await checkHardware(context, cluster, undefined, source);
  await checkName(context, ['storage_domain'], spec.storage_domain, (name) => domainNamed(context, name, cluster));
}
