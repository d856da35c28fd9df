/** What a kept VM lets go of, besides disks: its vNIC profiles, fixed MACs, CD, tags and affinity groups. */

import { referenceTo } from '../../../../../sdk/index.ts';
import { refersTo } from '../../../../../toolkit/matching.ts';
import { change, type Host, listed } from '../../../api/calls.ts';
import { type Entity, NIL } from '../../../api/entity.ts';
import { unlessForbidden } from '../../../api/faults.ts';
import { clusterOf, matching, profileFor } from '../../shared/names.ts';
import { noted, putBack } from '../../shared/trash.ts';
import type { FormerLinks, VmObjectContext } from '../contexts.ts';
import { cdromOf, setCdrom } from '../devices/cdrom.ts';
import { groupsOf, groupsPath, syncGroups, syncTags, tagsOf } from '../devices/memberships.ts';
import { disconnect, formerProfile, nicsOf, pairUp, releaseMac } from '../devices/nics.ts';

/** The VM must be off. */
export async function releaseLinks(context: VmObjectContext, vm: Entity): Promise<void> {
  const { formerSpecs, notes } = context.object;
  const [nics, cdrom, tags = [], groups = []] = await Promise.all([
    nicsOf(context, vm.id),
    cdromOf(context, vm.id),
    unlessForbidden(tagsOf(context, vm)),
    unlessForbidden(groupsOf(context, vm)),
  ]);
  const interfaces = formerSpecs.flatMap((spec) => spec.interfaces ?? []);
  const pairs = [...pairUp(interfaces, nics)];
  const undeclared = (all: readonly Entity[], field: 'tags' | 'affinity_groups') =>
    all
      .filter((one) => !formerSpecs.some((spec) => spec[field].some((reference) => refersTo(reference, one))))
      .map(({ id, name }) => ({ id, name }));
  const { links } = notes;
  await context.note({
    links: {
      nics: noted(
        links?.nics,
        nics.map((nic) => ({ ...nic, entry: pairs.find(([, paired]) => paired === nic)?.[0] })),
      ),
      tags: noted(links?.tags, undeclared(tags, 'tags')),
      groups: noted(links?.groups, undeclared(groups, 'affinity_groups')),
      cdrom: links?.cdrom ?? (formerSpecs.some((spec) => spec.cdrom) ? undefined : cdrom?.$to),
      highlyAvailable: links?.highlyAvailable || vm.flag('high_availability/enabled'),
    },
  });

  for (const nic of nics) {
    if (nic.profile) await disconnect(context, vm.id, nic);
    if (interfaces.some(({ mac }) => mac && mac === nic.mac)) await releaseMac(context, vm.id, nic);
  }
  if (cdrom) await setCdrom(context, vm.id, undefined);
  const referencesTo = (all: readonly Entity[]) => all.map(({ id }) => referenceTo(id));
  await syncTags(context, vm, [], referencesTo(tags));
  await syncGroups(context, vm, [], referencesTo(groups));
}

/** An interface that the manifest declares gets the profile that it names now, and any other the one that it had. */
async function restoreNics(context: VmObjectContext, vm: Entity, formerNics: FormerLinks['nics']): Promise<void> {
  const { spec } = context;
  for (const nic of await nicsOf(context, vm.id)) {
    const former = formerNics.find(({ id }) => id === nic.id);
    const entry = spec.interfaces?.find(({ name }) => name === former?.entry);
    if (!former || (former.entry && !entry)) continue;
    const path = `/vms/${vm.id}/nics/${nic.id}`;
    const failure = (what: string) => `The interface ${nic.name} of ${spec.name} did not get its ${what} back`;
    if (!nic.profile && (entry || former.profile))
      await putBack(context, `connect ${nic.name}`, failure('profile'), async () => {
        const id = await (entry
          ? profileFor(context, await clusterOf(context, vm), entry)
          : formerProfile(context, vm, former));
        await change(context, 'PUT', path, { nic: { vnic_profile: { id } } });
      });
    // The update that follows sets a MAC that the manifest fixes.
    if (nic.mac !== former.mac && !entry?.mac)
      await putBack(context, `restore the MAC of ${nic.name}`, failure('MAC address'), () =>
        change(context, 'PUT', path, { nic: { mac: { address: former.mac }, plugged: former.plugged } }),
      );
  }
}

/** One that has been deleted and made again is found by its name. */
async function stillThere(host: Host, collection: string, former: FormerLinks['tags'], lost: (name: string) => string) {
  const all = former.length > 0 ? ((await unlessForbidden(listed(host, collection))) ?? []) : [];
  return former.flatMap(({ id, name }) => {
    const found = matching(all, id)[0] ?? matching(all, name)[0];
    if (!found) host.notice(lost(name));
    return found ? [referenceTo(found.id)] : [];
  });
}

/** Leaves the declared CD, tags and groups to the update that follows. */
export async function restoreLinks(context: VmObjectContext, vm: Entity): Promise<void> {
  const { spec } = context;
  const { links } = context.object.notes;
  if (!links) return;
  await restoreNics(context, vm, links.nics);
  const { cdrom } = links;
  if (cdrom && !spec.cdrom)
    await putBack(context, 'insert CD', `${spec.name} did not get its CD back`, () =>
      change(context, 'PUT', `/vms/${vm.id}/cdroms/${NIL}`, { cdrom: { file: { id: cdrom } } }),
    );
  const lost = (what: string) => (name: string) =>
    `The ${what} ${name} is gone, so ${spec.name} comes back without it.`;
  await syncTags(context, vm, await stillThere(context, '/tags', links.tags, lost('tag')), []);
  const groups = await stillThere(context, groupsPath(vm.link('cluster')), links.groups, lost('affinity group'));
  await syncGroups(context, vm, groups, []);
  await context.note({ links: undefined });
}
