/** Moves and renames the disks that a VM has from its template. An inline disk is an object of its own, and moves itself. */

import { byId, type Host, sound } from '../../../api/calls.ts';
import { type Entity, NIL } from '../../../api/entity.ts';
import { checkMove, checkSpace, copyTemplateDisk, isOn, moveDisk } from '../../disk/move.ts';
import { editDisk } from '../../disk/storage.ts';
import { markOn } from '../../shared/marks.ts';
import { clusterOf, domainNamed } from '../../shared/names.ts';
import type { TrackedVm, VmCheckContext, VmStepContext, VmUpdateContext } from '../contexts.ts';
import { aliasFor, attachmentsOf, inheritedIn, roleOf } from '../devices/disks.ts';

/** One with a mark has been imported as an `ovirt.disk`, which has its own `storage_domain`. */
async function movableDisks(host: Host, vm: Entity, object: TrackedVm): Promise<Entity[]> {
  const all = inheritedIn(await attachmentsOf(host, vm.id), object).map(({ disk }) => disk);
  return all.filter((disk) => !markOn(disk, 'description'));
}

const templateOf = (vm: Entity) => vm.link('template') ?? NIL;

/** The disks that a thin VM's rest on. A thin disk can move only to a domain that has a copy of its base. */
async function basesOf(host: Host, template: string): Promise<Entity[]> {
  return template === NIL ? [] : (await attachmentsOf(host, template, 'templates')).map(({ disk }) => disk);
}

export async function checkDomainChange(context: VmCheckContext, vm: Entity, object: TrackedVm, target: Entity) {
  const disks = (await movableDisks(context, vm, object)).filter((disk) => !isOn(disk, target));
  for (const disk of disks) await checkMove(context, disk, [vm], target);
  const missing =
    disks.length > 0 ? (await basesOf(context, templateOf(vm))).filter((base) => !isOn(base, target)) : [];
  const template = missing.length > 0 && (await byId(context, '/templates', templateOf(vm)));
  if (!template) return;
  if (context.tracks('ovirt.template', template.id)) {
    context.notice(`The disks of the template ${template.name} are copied to ${target.name}, for the VMs that move.`);
    return checkSpace(context, missing, target);
  }
  context.refuse({
    path: ['storage_domain'],
    message: `its disks rest on those of the template ${template.name}, which ${target.name} lacks and this state does not manage`,
    remedy: `Copy the template's disks to ${target.name} in the engine first.`,
  });
}

export async function copyBases(context: VmStepContext, template: string, target: Entity): Promise<void> {
  for (const base of await basesOf(context, template))
    if (!isOn(base, target) || base.status !== 'ok')
      await context.step(`copy ${base.id}`, () => copyTemplateDisk(context, base.id, target));
}

/** Without a `storage_domain` the disks stay, but a move that a killed run has left going must still end. */
export async function moveInherited(context: VmUpdateContext, vm: Entity): Promise<void> {
  const { storage_domain } = context.spec;
  const target = storage_domain && (await domainNamed(context, storage_domain, await clusterOf(context, vm)));
  for (const { id, name } of await movableDisks(context, vm, context.object)) {
    const disk = await sound(context, `/disks/${id}`, `the disk ${name}`);
    if (!target || isOn(disk, target)) continue;
    await copyBases(context, templateOf(vm), target);
    await context.step(`move ${name}`, () => moveDisk(context, id, target));
  }
}

/** Their aliases begin with the VM's name. One that somebody has changed stays. */
export async function renameInherited(context: VmUpdateContext, vm: Entity): Promise<void> {
  const { spec, object } = context;
  for (const disk of await movableDisks(context, vm, object)) {
    const role = roleOf(disk);
    if (!role) continue;
    const alias = aliasFor(spec.name, role, object.mark);
    await context.step(`rename ${role}`, () => editDisk(context, disk.id, object.mark, { alias }));
  }
}
