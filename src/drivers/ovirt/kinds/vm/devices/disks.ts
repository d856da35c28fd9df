/** A VM's disks: those that came from its template, and those that the manifest attaches. */

import type { Mark } from '../../../../../sdk/index.ts';
import { shortToken } from '../../../../../sdk/index.ts';
import { refersTo } from '../../../../../toolkit/matching.ts';
import { UserError } from '../../../../../util/errors.ts';
import { formatSize } from '../../../../../util/units.ts';
import { find } from '../../../../../util/xml.ts';
import { change, type Host, remove, sound } from '../../../api/calls.ts';
import { Entity, type Fields } from '../../../api/entity.ts';
import { layoutFields, untilGrown } from '../../disk/storage.ts';
import { markOn } from '../../shared/marks.ts';
import { domainNamed, domainsOf, idOf, matching } from '../../shared/names.ts';
import { subcollectionOf } from '../../shared/subcollections.ts';
import type { TrackedVm, VmStepContext } from '../contexts.ts';
import { isRunning, untilSteady } from '../power.ts';
import type { AttachedDisk, VmSpec } from '../schema.ts';

export interface Attachment {
  readonly disk: Entity;
  readonly active: boolean;
  readonly wiring: Pick<AttachedDisk, 'interface' | 'bootable' | 'read_only'>;
}

export async function attachmentsOf(
  host: Host,
  id: string,
  owners: 'vms' | 'templates' = 'vms',
): Promise<Attachment[]> {
  return (await subcollectionOf(host, owners, id, 'disk_attachments')).map((one) => ({
    disk: new Entity(find(one.xml, 'disk') ?? one.xml),
    active: one.flag('active'),
    wiring: {
      interface: one.text('interface') as AttachedDisk['interface'],
      bootable: one.flag('bootable'),
      read_only: one.flag('read_only'),
    },
  }));
}

export const bootDisk = (all: readonly Attachment[]) => all.find(({ wiring }) => wiring.bootable) ?? all[0];

/** The VM is shut down to detach any other disk. */
export const detachesLive = ({ wiring }: Attachment) => !wiring.bootable && wiring.interface.startsWith('virtio');

const suffixOf = ({ token }: Mark) => `-${shortToken(token)}`;

/** The alias of a disk from the template. Its role is `root`, `disk1` and so on. */
export const aliasFor = (vm: string, role: string, mark: Mark) => `${vm}-${role}${suffixOf(mark)}`;

export const roleOf = ({ name }: Entity) => /-(root|disk\d+)-[\da-f]{12}$/.exec(name)?.[1];

/**
 * Returns the disks that were copied from the template. The engine picks their ids, so until those are noted, they are
 * known by the part of the token that ends their alias.
 */
export function inheritedIn(all: readonly Attachment[], { mark, notes }: Pick<TrackedVm, 'mark' | 'notes'>) {
  return all.filter(({ disk }) => notes.inherited?.includes(disk.id) || disk.name.endsWith(suffixOf(mark)));
}

/**
 * Returns the disks that are not simply deleted with the VM. A disk from the template that has a mark is among them: it
 * has been imported as a resource of its own, here or by another state.
 */
export function notDeletedWith(all: readonly Attachment[], object: TrackedVm): Attachment[] {
  const inherited = inheritedIn(all, object);
  return all.filter((one) => !inherited.includes(one) || markOn(one.disk, 'description'));
}

export function entryFor({ formerSpecs }: TrackedVm, disk: Entity): AttachedDisk | undefined {
  return formerSpecs.flatMap(({ disks }) => disks).find((entry) => refersTo(entry.disk, disk));
}

export function checkRootSize(size: number | undefined, templateDisks: readonly Attachment[]): void {
  const root = bootDisk(templateDisks);
  const least = root?.disk.number('provisioned_size') ?? 0;
  if (size === undefined || (root && size >= least)) return;
  const why = root
    ? `root_size is less than the ${formatSize(least)} of the template's disk`
    : 'its template has no disk';
  throw new UserError(why, 'Raise root_size, or leave it out.');
}

/** Returns the attachments for the create request, which say how to copy each of the template's disks. */
export async function copiesOf(
  host: Host,
  template: string,
  spec: VmSpec,
  cluster: Entity,
  mark: Mark,
): Promise<Fields[]> {
  const sources = await attachmentsOf(host, template, 'templates');
  const root = bootDisk(sources);
  checkRootSize(spec.root_size, sources);
  const domains = await domainsOf(host, cluster.link('data_center'));
  const chosen = spec.storage_domain === undefined ? undefined : await domainNamed(host, spec.storage_domain, cluster);
  return sources.map(({ disk }, at) => {
    const domain = chosen ?? matching(domains, disk.link('storage_domains/storage_domain'))[0];
    const format = spec.format ?? (disk.text('format') === 'cow' ? 'qcow2' : 'raw');
    const layout =
      spec.clone && domain ? layoutFields({ format, sparse: spec.sparse }, domain) : { format: 'cow', sparse: true };
    const alias = aliasFor(spec.name, disk === root?.disk ? 'root' : `disk${at}`, mark);
    return {
      disk: { id: disk.id, alias, ...layout, storage_domains: domain && { storage_domain: { id: domain.id } } },
    };
  });
}

export async function growRoot(context: VmStepContext, vm: string, size: number): Promise<void> {
  const root = bootDisk(inheritedIn(await attachmentsOf(context, vm), context.object))?.disk;
  if (!root)
    throw new UserError(
      'it has no disk from a template to grow',
      'Remove root_size. Or use --replace, which loses its data.',
    );
  await context.step('grow root disk', async () => {
    if (((await sound(context, `/disks/${root.id}`, 'the root disk')).number('provisioned_size') ?? 0) >= size) return;
    await untilSteady(context, vm);
    const disk_attachment = { disk: { provisioned_size: size } };
    await change(context, 'PUT', `/vms/${vm}/diskattachments/${root.id}`, { disk_attachment });
    await untilGrown(context, root.id, size);
  });
}

export function detachDisk(context: VmStepContext, vm: string, { disk, active }: Attachment): Promise<void> {
  const path = `/vms/${vm}/diskattachments/${disk.id}`;
  return context.step(`detach ${disk.name}`, async () => {
    if (isRunning(await untilSteady(context, vm)) && active)
      await change(context, 'PUT', path, { disk_attachment: { active: false } });
    await remove(context, `${path}?detach_only=true`);
  });
}

/**
 * Changes only the disks that a spec has named. The template's disks, and those that others attached, are not drift.
 */
export async function syncDisks(
  context: VmStepContext,
  vm: string,
  wanted: readonly AttachedDisk[],
  former: readonly AttachedDisk[],
) {
  if (wanted.length + former.length === 0) return;
  const path = `/vms/${vm}/diskattachments`;
  const all = await attachmentsOf(context, vm);
  const isNamedIn = (list: readonly AttachedDisk[], { disk }: Attachment) =>
    list.some((entry) => refersTo(entry.disk, disk));
  for (const attachment of all) {
    if (isNamedIn(former, attachment) && !isNamedIn(wanted, attachment)) await detachDisk(context, vm, attachment);
  }
  const placed = wanted.map((entry) => ({ entry, found: all.find(({ disk }) => refersTo(entry.disk, disk)) }));
  // Only one disk may be bootable, so change the disk that loses the flag first.
  const rank = ({ entry, found }: (typeof placed)[number]) => Number(!found?.wiring.bootable || entry.bootable);
  for (const { entry, found } of placed.sort((a, b) => rank(a) - rank(b))) {
    const { name, bootable, read_only, interface: bus } = entry;
    const { wiring } = found ?? {};
    if (found?.active && wiring?.interface === bus && wiring.bootable === bootable && wiring.read_only === read_only)
      continue;
    const id = found?.disk.id ?? (await idOf(context, '/disks', entry.disk, 'disk'));
    const fields = { active: true, interface: bus, bootable, read_only };
    await context.step(`attach ${name} (${id})`, async () => {
      await untilSteady(context, vm);
      if (found) await change(context, 'PUT', `${path}/${id}`, { disk_attachment: fields });
      else await change(context, 'POST', path, { disk_attachment: { ...fields, disk: { id } } });
    });
  }
}
