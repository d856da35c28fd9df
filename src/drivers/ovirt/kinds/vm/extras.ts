/** What a VM has beyond its spec, and would lose in a delete or a replacement. */

import type { Extra, Observation } from '../../../../sdk/index.ts';
import { refersTo } from '../../../../toolkit/matching.ts';
import { type Host, listed } from '../../api/calls.ts';
import { type Entity, NIL } from '../../api/entity.ts';
import { unlessForbidden, unlessMissing } from '../../api/faults.ts';
import { isUefi } from '../shared/hardware.ts';
import { markOn } from '../shared/marks.ts';
import type { TrackedVm } from './contexts.ts';
import { attachmentsOf, entryFor, inheritedIn, notDeletedWith } from './devices/disks.ts';
import { groupsOf, tagsOf } from './devices/memberships.ts';
import { isNamedBy, nicsOf, pairUp } from './devices/nics.ts';
import type { Nic, VmSpec } from './schema.ts';
import { propertiesOf } from './settings.ts';
import { labelOf, snapshotsByDisk, snapshotsOf } from './snapshots.ts';

export const templateIdOf = (vm: Entity) => vm.link('original_template') ?? vm.link('template') ?? NIL;

/**
 * Returns the NICs that no spec names. Without `interfaces` a VM keeps those of its template. If that is gone, or an
 * instance type gave them, their origin cannot be told and none is returned.
 */
export async function nicsAddedByHand(host: Host, vm: Entity, specs: readonly VmSpec[]): Promise<Nic[]> {
  const nics = await nicsOf(host, vm.id);
  const declared = [...pairUp(specs[0]?.interfaces ?? [], nics).values()];
  const unfinished = specs.slice(1).flatMap(({ interfaces }) => interfaces ?? []);
  const rest = nics.filter((nic) => !declared.includes(nic) && !unfinished.some((entry) => isNamedBy(entry, nic)));
  if (rest.length === 0 || specs[0]?.interfaces) return rest;
  const inherited =
    !vm.link('instance_type') && (await unlessMissing(listed(host, `/templates/${templateIdOf(vm)}/nics`)));
  return inherited ? rest.filter((nic) => !inherited.some(({ name }) => name === nic.name)) : [];
}

/** Declared disks that a delete cannot detach. As extras, they stop a delete whose plan did not list them. */
async function disksInSnapshots(host: Host, vm: Entity, object: TrackedVm): Promise<string[]> {
  const snapshots = await snapshotsByDisk(host, vm.id);
  return (snapshots.size > 0 ? notDeletedWith(await attachmentsOf(host, vm.id), object) : [])
    .filter(({ disk }) => snapshots.has(disk.id) && !entryFor(object, disk)?.owned)
    .map(({ disk }) => `disk "${disk.name}" (${disk.id}) in a snapshot`);
}

async function disksAddedByHand(host: Host, vm: Entity, object: TrackedVm): Promise<string[]> {
  const all = await attachmentsOf(host, vm.id);
  const inherited = inheritedIn(all, object);
  return all
    .filter((one) => !inherited.includes(one) && !entryFor(object, one.disk))
    .filter(({ disk }) => markOn(disk, 'description')?.state !== object.mark.state)
    .map(({ disk }) => `attachment of disk "${disk.name}" (${disk.id})`);
}

/** Only administrators may list tags, affinity groups and host devices. */
async function membershipsAddedByHand(host: Host, vm: Entity, { formerSpecs }: TrackedVm): Promise<string[]> {
  const unnamed = async (read: Promise<Entity[]>, field: 'tags' | 'affinity_groups') =>
    ((await unlessForbidden(read)) ?? []).filter(
      (entity) => !formerSpecs.some((spec) => spec[field].some((reference) => refersTo(reference, entity))),
    );
  return [
    ...(await unnamed(tagsOf(host, vm), 'tags')).map(({ name }) => `tag "${name}"`),
    ...(await unnamed(groupsOf(host, vm), 'affinity_groups')).map(({ name }) => `place in affinity group "${name}"`),
  ];
}

async function propertiesAddedByHand(host: Host, vm: Entity, { formerSpecs }: TrackedVm): Promise<string[]> {
  const isDeclared = (name: string) =>
    formerSpecs.some(
      (spec) => Object.hasOwn(spec.custom_properties ?? {}, name) || (name === 'hugepages' && spec.hugepages),
    );
  const rest = Object.keys(propertiesOf(vm)).filter((name) => !isDeclared(name));
  const template = rest.length > 0 ? await host.client.get(`/templates/${templateIdOf(vm)}`) : undefined;
  return rest
    .filter((name) => template && !Object.hasOwn(propertiesOf(template), name))
    .map((name) => `custom property "${name}"`);
}

export async function extrasOf(host: Host, object: TrackedVm, { id, values }: Observation<VmSpec>): Promise<Extra[]> {
  const vm = await host.client.get(`/vms/${id}?all_content=true`);
  if (!vm) return [];
  const hostDevices = (await unlessForbidden(host.client.list(`/vms/${id}/hostdevices`))) ?? [];
  const added = [
    ...(await snapshotsOf(host, vm.id)).map(labelOf),
    ...(await disksInSnapshots(host, vm, object)),
    ...(vm.status === 'suspended' ? ['saved memory'] : []),
    ...(await disksAddedByHand(host, vm, object)),
    ...(await nicsAddedByHand(host, vm, object.formerSpecs)).map(({ name }) => `interface "${name}"`),
    ...hostDevices.map(({ name }) => `host device "${name}"`),
    ...(await membershipsAddedByHand(host, vm, object)),
    ...(await propertiesAddedByHand(host, vm, object)),
  ];
  const own = [
    ...(isUefi(values.firmware) ? ['UEFI variables'] : []),
    ...(vm.flag('tpm_enabled') ? ['TPM state'] : []),
  ];
  return [...added.map((what) => ({ what })), ...own.map((what) => ({ what, own: true as const }))];
}
