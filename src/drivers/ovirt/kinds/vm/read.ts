import type { Observation } from '../../../../sdk/index.ts';
import { referenceTo } from '../../../../sdk/index.ts';
import { addressesOn } from '../../../../toolkit/machine/addresses.ts';
import { ipAttributes } from '../../../../toolkit/machine/last-addresses.ts';
import { type Host, listed } from '../../api/calls.ts';
import { type Entity, NIL } from '../../api/entity.ts';
import { firmwareOf, isUefi } from '../shared/hardware.ts';
import { markOn } from '../shared/marks.ts';
import { asWritten, clustersOf, domainsOf, matching } from '../shared/names.ts';
import { showsThisBoot } from './agent.ts';
import type { TrackedVm } from './contexts.ts';
import { cdromOf } from './devices/cdrom.ts';
import { type Attachment, attachmentsOf, bootDisk, entryFor, inheritedIn } from './devices/disks.ts';
import { groupsOf, observeMemberships, tagsOf } from './devices/memberships.ts';
import { nicsOf, pairUp, reportedAddresses } from './devices/nics.ts';
import { configOf, hasPendingSettings } from './next-run.ts';
import { isRunning, powerStateOf } from './power.ts';
import type { AttachedDisk, Interface, Nic, VmSpec } from './schema.ts';
import { settingsIn } from './settings.ts';

/**
 * Returns the disks that a spec names, under its names. Others with this state's mark go by their id, which no entry
 * has, so they are not drift. They show the plan what a restored state has lost track of.
 */
function disksIn(attachments: readonly Attachment[], object: TrackedVm | undefined): AttachedDisk[] {
  const nameFor = (disk: Entity): Pick<AttachedDisk, 'name' | 'owned'> | undefined => {
    if (!object) return { name: disk.name };
    const named = entryFor(object, disk);
    return named ?? (markOn(disk, 'description')?.state === object.mark.state ? { name: disk.id } : undefined);
  };
  return attachments.flatMap(({ disk, active, wiring }) => {
    const entry = nameFor(disk);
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
  const mayHaveTpm = isUefi(firmwareOf(vm)) || spec?.tpm !== undefined;
  const [pending, config, attachments, nics, seen, tags, affinity_groups, cdrom] = await Promise.all([
    hasPendingSettings(host, vm),
    configOf(host, vm, mayHaveTpm || spec?.serial_console !== undefined),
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
    power: powerStateOf(vm),
    values: {
      ...(await settingsIn(host, config, spec)),
      // The engine shows these devices as they are now, so either may be waiting. The removal of a TPM never is.
      ...(pending && { serial_console: undefined, tpm: config.flag('tpm_enabled') || undefined }),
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
      restart_pending: pending,
    },
  };
}
