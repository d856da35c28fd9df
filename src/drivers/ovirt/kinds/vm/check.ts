/** Reports at plan what the engine would refuse at apply, and which edits will wait for the VM's next run. */

import { known, referenceTo } from '../../../../sdk/index.ts';
import { defersRestart } from '../../../../toolkit/machine/power/fields.ts';
import { isRecord } from '../../../../util/json.ts';
import { byId } from '../../api/calls.ts';
import { type Entity, NIL } from '../../api/entity.ts';
import {
  checkName,
  clusterNamed,
  domainNamed,
  existing,
  hostLinks,
  idOf,
  instanceTypeId,
  profileFor,
  templateFor,
} from '../shared/names.ts';
import { checkStart } from './check-start.ts';
import type { VmCheckContext } from './contexts.ts';
import { groupsPath } from './devices/memberships.ts';
import { readVm } from './read.ts';
import { isHotPluggable } from './rules.ts';
import { HARDWARE } from './settings.ts';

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
  for (const [at, host] of known(known(spec.placement)?.hosts)?.entries() ?? [])
    await checkName(context, ['placement', 'hosts', at], host, (name) => hostLinks(context, [name]));
}

async function warnOfWaiting(context: VmCheckContext): Promise<void> {
  const { spec, object, changed } = context;
  const vm = object?.id && (await byId(context, '/vms', object.id));
  const seen = vm ? await readVm(context, vm, object) : undefined;
  if (!seen?.values.running) return;
  const waits = (field: (typeof HARDWARE)[number]) => {
    const [before, after]: unknown[] = [seen.values[field], spec[field]];
    if (field !== 'topology' || !isRecord(before) || !isRecord(after))
      return !isHotPluggable({ path: [field], before, after }, seen);
    return before.cores !== after.cores || before.threads !== after.threads;
  };
  for (const field of HARDWARE.filter((one) => changed(one) && waits(one))) {
    const remedy = 'Restart it when that suits, or remove restart_policy.';
    context.warn({ path: [field], message: `the new ${field} waits for the VM's next run`, remedy });
  }
}

export async function check(context: VmCheckContext): Promise<void> {
  const { spec, action } = context;
  if (action === 'delete') return;
  const cluster = await checkName(context, ['cluster'], spec.cluster, (name) => clusterNamed(context, name));
  if (!cluster) return;
  await checkDevices(context, cluster);
  if (action === 'update') {
    await checkStart(context, cluster, undefined);
    return defersRestart(spec) ? warnOfWaiting(context) : undefined;
  }
  const declared = known(spec.template)?.address && known(known(spec.template)?.$to);
  const template = await checkName(context, ['template'], spec.template, (name) =>
    templateFor(context, referenceTo(name), cluster),
  );
  await checkStart(context, cluster, spec.template ? (template ?? declared) : NIL);
  await checkName(context, ['storage_domain'], spec.storage_domain, (name) => domainNamed(context, name, cluster));
  await checkName(context, ['instance_type'], spec.instance_type, (name) => instanceTypeId(context, name));
}
