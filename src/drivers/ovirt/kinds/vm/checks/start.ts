/** Refuses at plan what would leave a VM unable to be made or started after the old one has been stopped or deleted. */

import { isReference, known } from '../../../../../sdk/index.ts';
import { reportingAt } from '../../../../../toolkit/checks.ts';
import { refersTo } from '../../../../../toolkit/matching.ts';
import { findAll } from '../../../../../util/xml.ts';
import { byId, listed } from '../../../api/calls.ts';
import type { Entity } from '../../../api/entity.ts';
import { isOn } from '../../disk/move.ts';
import { clustersOf, domainsOf, matching } from '../../shared/names.ts';
import { staysKept } from '../../shared/trash.ts';
import { isForeign, ownersOf, usersOfDisk } from '../../shared/users.ts';
import { macClaim } from '../claims.ts';
import type { VmCheckContext } from '../contexts.ts';
import { type Attachment, attachmentsOf, checkRootSize } from '../devices/disks.ts';

async function existingDisk(context: VmCheckContext, reference: unknown): Promise<Entity | undefined> {
  if (!isReference(reference) || typeof reference.$to !== 'string') return undefined;
  const [disk, other] = matching(await listed(context, '/disks'), reference.$to);
  return other ? undefined : disk;
}

async function checkMacs(context: VmCheckContext, cluster: Entity): Promise<void> {
  const { spec, object, leaving } = context;
  const clusters = await clustersOf(context);
  const sharesPool = (vm: Entity) =>
    matching(clusters, vm.link('cluster'))[0]?.link('mac_pool') === cluster.link('mac_pool');
  for (const [at, nic] of known(spec.interfaces)?.entries() ?? []) {
    const mac = known(known(nic)?.mac);
    if (!mac || context.isFreed(macClaim(mac))) continue;
    const holders = await ownersOf(context, 'vms', 'nics', (one) => one.text('mac/address')?.toLowerCase() === mac);
    // A pool may allow duplicates, so an address that the VM has already is never refused.
    if (holders.some(({ id }) => id === object?.id)) continue;
    const holder = holders.find((vm) => sharesPool(vm) && !leaving.has(vm.id));
    if (holder)
      context.refuse({
        path: ['interfaces', at, 'mac'],
        message: `the VM ${holder.name} has this MAC address`,
        remedy: 'Choose another, or leave mac out.',
      });
  }
}

async function checkDisks(context: VmCheckContext): Promise<void> {
  for (const [at, entry] of known(context.spec.disks)?.entries() ?? []) {
    const disk = await existingDisk(context, known(entry)?.disk);
    const refuse = (message: string, remedy: string) =>
      context.refuse({ path: ['disks', at, 'disk'], message, remedy });
    if (disk?.text('content_type') === 'iso') refuse(`${disk.name} is an ISO`, 'Give it as cdrom instead.');
    if (!disk || disk.flag('shareable')) continue;
    const holders = await usersOfDisk(context, disk.id, false);
    const holder = holders.find((vm) => isForeign(context, vm) || staysKept(context, vm));
    if (!holder) continue;
    const remedy = `${staysKept(context, holder) ? 'Delete its snapshots and detach' : 'Detach'} it there first.`;
    refuse(`${disk.name} is attached to the VM ${holder.name}, and is not shareable`, remedy);
  }
}

async function checkCd(context: VmCheckContext): Promise<void> {
  const disk = await existingDisk(context, context.spec.cdrom);
  if (disk && disk.text('content_type') !== 'iso')
    context.refuse({ path: ['cdrom'], message: `${disk.name} is not an ISO`, remedy: 'Put it under disks instead.' });
}

/** `sources` are the disks of the template that a new VM is made from. */
async function checkTemplateDisks(
  context: VmCheckContext,
  cluster: Entity,
  template: string,
  sources: readonly Attachment[],
) {
  const { spec, refuse } = context;
  await reportingAt(context, ['root_size'], () => checkRootSize(known(spec.root_size), sources));
  const name = known(spec.storage_domain);
  const [domain] =
    name && spec.clone === false ? matching(await domainsOf(context, cluster.link('data_center')), name) : [];
  // The same plan may copy the disks of a declared template to the domain first.
  const mayBeCopied =
    !!known(spec.template)?.address && (context.keepsData || !context.keepsField(template, 'storage_domain'));
  if (domain && !mayBeCopied && sources.some(({ disk }) => !isOn(disk, domain)))
    refuse({
      path: ['storage_domain'],
      message: "a thin disk must be on a domain that holds the template's",
      remedy:
        context.action === 'replace'
          ? 'Set lifecycle.keep_data to move its disks. Or add "clone: true", or leave storage_domain out.'
          : 'Add "clone: true", or leave storage_domain out.',
    });
}

/** `inherited` are the disks that it has, or will have, besides those under `disks`. */
function checkBoot(
  { spec, refuse }: VmCheckContext,
  inherited: readonly Attachment[],
  bootsFromDiskOnly: boolean,
): void {
  const at = known(spec.disks)?.findIndex((disk) => known(disk)?.bootable === true) ?? -1;
  const other = inherited.find(({ wiring }) => wiring.bootable);
  if (at >= 0 && other)
    refuse({
      path: ['disks', at],
      message: `only one disk can be bootable, and ${other.disk.name} is`,
      remedy: 'Write "bootable: false".',
    });
  if (
    spec.running === true &&
    bootsFromDiskOnly &&
    known(spec.disks)?.length === 0 &&
    !inherited.some(({ active }) => active)
  )
    refuse({
      path: [],
      message: 'it cannot start without a disk',
      remedy: 'Give it a template or a disk, or set boot, or "running: false".',
    });
}

const isDiskOnly = (devices: unknown) => Array.isArray(devices) && devices.every((device) => device === 'hd');

/** `template` is the id of a new VM's template, if that exists already. */
export async function checkStart(
  context: VmCheckContext,
  cluster: Entity,
  template: string | undefined,
): Promise<void> {
  const { spec, object, action, changed } = context;
  if (changed('interfaces')) await checkMacs(context, cluster);
  if (changed('disks')) await checkDisks(context);
  if (changed('cdrom')) await checkCd(context);
  const bootOrderOf = async (collection: string, id: string) =>
    spec.boot ?? findAll((await byId(context, collection, id))?.xml, 'os/boot/devices/device').map(({ text }) => text);
  if (template) {
    const sources = await attachmentsOf(context, template, 'templates');
    await checkTemplateDisks(context, cluster, template, sources);
    // A new VM with a CD boots from that too.
    checkBoot(context, sources, (!!spec.boot || !spec.cdrom) && isDiskOnly(await bootOrderOf('/templates', template)));
  } else if (action === 'update' && object?.id && changed('disks', 'boot', 'running')) {
    const named = [...object.formerSpecs.flatMap(({ disks }) => disks), ...(known(spec.disks) ?? [])].map(
      (entry) => known(entry)?.disk,
    );
    const others = (await attachmentsOf(context, object.id)).filter(
      ({ disk }) => !named.some((reference) => isReference(reference) && refersTo(reference, disk)),
    );
    checkBoot(context, others, isDiskOnly(await bootOrderOf('/vms', object.id)));
  }
}
