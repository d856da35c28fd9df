import type { Observation } from '../../../../sdk/index.ts';
import { referenceTo } from '../../../../sdk/index.ts';
import { addressesOn } from '../../../../toolkit/machine/addresses.ts';
import { ipAttributes } from '../../../../toolkit/machine/last-addresses.ts';
import { refersTo } from '../../../../toolkit/matching.ts';
import { type Host, listed } from '../../api/calls.ts';
import { type Entity, NIL } from '../../api/entity.ts';
import { markOn } from '../shared/marks.ts';
import { asWritten, clustersOf, domainsOf, matching } from '../shared/names.ts';
import { listedWith } from '../shared/subcollections.ts';
import { showsThisBoot } from './agent.ts';
import type { TrackedVm } from './contexts.ts';
import { type Attachment, attachmentsOf, bootDisk, cdromOf, inheritedIn } from './devices/disks.ts';
import { groupsOf, observeMemberships, tagsOf } from './devices/memberships.ts';
import { type Nic, nicsOf, pairUp, reportedAddresses } from './devices/nics.ts';
import { isRunning } from './power.ts';
import type { AttachedDisk, Interface, VmSpec } from './schema.ts';
import { settingsIn } from './settings.ts';

export const hasPendingSettings = (vm: Entity) => vm.flag('next_run_configuration_exists');

/** Returns the VM with the settings that wait for its next run. A plain read shows the old values until it restarts. */
export async function configOf(host: Host, vm: Entity, allContent = false): Promise<Entity> {
  const query = [hasPendingSettings(vm) && 'next_run=true', allContent && 'all_content=true'].filter(Boolean).join('&');
  const shared = allContent && !hasPendingSettings(vm) && (await listedWith(host, 'vms', vm.id, query));
  return shared || (query && (await host.client.get(`/vms/${vm.id}?${query}`))) || vm;
}

/**
 * Returns the disks that a spec names, under its names. Others with this state's mark go by their id, which no entry
 * has, so they are not drift. They show the plan what a restored state has lost track of.
 */
function disksIn(attachments: readonly Attachment[], object: TrackedVm | undefined): AttachedDisk[] {
  const entryFor = (disk: Entity): Pick<AttachedDisk, 'name' | 'owned'> | undefined => {
    if (!object) return { name: disk.name };
    const named = object.formerSpecs.flatMap(({ disks }) => disks).find((one) => refersTo(one.disk, disk));
    return named ?? (markOn(disk, 'description')?.state === object.mark.state ? { name: disk.id } : undefined);
  };
  return attachments.flatMap(({ disk, active, wiring }) => {
    const entry = entryFor(disk);
    return entry && active
      ? [{ ...wiring, name: entry.name, owned: entry.owned, disk: referenceTo(disk.id, disk.name) }]
      : [];
  });
}

/**
 * Returns the NICs under the spec's names, in its order. Static addresses cannot be read, so they come from the spec.
 */
export function interfacesIn(nics: readonly Nic[], declared: readonly Interface[] | undefined): Interface[] {
  const pairs = declared && pairUp(declared, nics);
  return (declared ?? nics).flatMap((entry, at) => {
    const nic = pairs ? pairs.get(entry.name) : nics[at];
    if (!nic?.plugged) return [];
    const { mac, model, profile, network } = nic;
    return [{ ...(declared && entry), name: entry.name, mac, model, profile, network }];
  });
}

/** The engine shows Blank as the template of a clone, and the real one as `original_template`. */
async function originOf(host: Host, vm: Entity): Promise<Observation<VmSpec>['values']> {
  const thin = (vm.link('template') ?? NIL) !== NIL;
  const id = vm.link(thin ? 'template' : 'original_template') ?? NIL;
  return {
    template: referenceTo(id, matching(await listed(host, '/templates'), id)[0]?.name),
    clone: !thin && id !== NIL,
  };
}

export async function readVm(host: Host, vm: Entity, object?: TrackedVm): Promise<Observation<VmSpec>> {
  const spec = object?.spec;
  const running = isRunning(vm);
  const [config, attachments, nics, seen, tags, affinity_groups, cdrom] = await Promise.all([
    configOf(host, vm, spec?.serial_console !== undefined),
    attachmentsOf(host, vm.id),
    nicsOf(host, vm.id),
    showsThisBoot(vm) ? reportedAddresses(host, vm.id) : [],
    observeMemberships(() => tagsOf(host, vm), spec?.tags),
    observeMemberships(() => groupsOf(host, vm), spec?.affinity_groups),
    cdromOf(host, vm.id),
  ]);
  const interfaces = interfacesIn(nics, spec?.interfaces);
  const reported = interfaces.flatMap((nic) => addressesOn(nic, seen).slice(0, 1));
  const last = (object?.attributes.ips ?? []) as string[];
  const inherited = object ? inheritedIn(attachments, object) : attachments;
  const root = bootDisk(inherited);
  const domains = inherited.length > 0 ? await domainsOf(host) : [];
  return {
    id: vm.id,
    mark: markOn(vm, 'comment'),
    values: {
      ...(await settingsIn(host, config, spec)),
      // Its template may be renamed or deleted later, which is no reason to replace a VM that we track.
      ...(spec ? { restart_policy: spec.restart_policy } : await originOf(host, vm)),
      cluster: asWritten(await clustersOf(host), vm.link('cluster'), spec?.cluster),
      root_size: root?.disk.number('provisioned_size'),
      inherited_domains: inherited.map(({ disk }) => {
        const id = disk.link('storage_domains/storage_domain') ?? '';
        return referenceTo(id, matching(domains, id)[0]?.name);
      }),
      disks: disksIn(attachments, object),
      ...{ running, interfaces, tags, affinity_groups, cdrom },
    },
    attributes: {
      ...ipAttributes(reported, last, interfaces.length),
      macs: interfaces.map(({ mac }) => mac ?? null),
      restart_pending: hasPendingSettings(vm),
    },
  };
}
