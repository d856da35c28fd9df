import { add, byId, sound } from '../../api/calls.ts';
import { type Entity, type Fields, NIL } from '../../api/entity.ts';
import { markOn, withMark } from '../shared/marks.ts';
import { clusterNamed, domainNamed, instanceTypeNamed, templateFor } from '../shared/names.ts';
import type { VmCreateContext } from './contexts.ts';
import { setCdrom } from './devices/cdrom.ts';
import { attachmentsOf, copiesOf, growRoot, inheritedIn, syncDisks } from './devices/disks.ts';
import { removeConsoles } from './devices/graphics.ts';
import { syncGroups, syncTags } from './devices/memberships.ts';
import { nicsOf, syncNics } from './devices/nics.ts';
import { hasFirstBootData, IGNITION_OS, initializationOf, noteBooted } from './first-boot.ts';
import { copyBases } from './keep-data/inherited-disks.ts';
import { placementFields } from './keep-data/placement.ts';
import { editVm } from './next-run.ts';
import { isRunning, powerPolicyFor } from './power.ts';
import { settingsFor } from './settings.ts';

async function isManaged(context: VmCreateContext, id: string): Promise<boolean> {
  const template = id === NIL ? undefined : await byId(context, '/templates', id);
  return !!template && markOn(template, 'comment') !== undefined;
}

async function definition(context: VmCreateContext, cluster: Entity): Promise<Fields> {
  const {
    spec,
    object: { mark },
  } = context;
  const template = spec.template ? await templateFor(context, spec.template, cluster) : NIL;
  const copies = template === NIL ? [] : await copiesOf(context, template, spec, cluster, mark);
  const os_type = spec.os_type ?? (spec.ignition === undefined ? undefined : IGNITION_OS);
  const boot = spec.boot ?? (spec.cdrom && (['hd', 'cdrom'] as const));
  return {
    ...settingsFor(context, { ...spec, os_type, boot: boot && [...boot] }),
    ...(spec.placement && (await placementFields(context, spec.placement))),
    id: mark.token,
    comment: withMark('', mark, mark.token),
    cluster: { id: cluster.id },
    template: { id: template },
    instance_type: spec.instance_type && { id: (await instanceTypeNamed(context, spec.instance_type)).id },
    // Protection comes last, so that a VM whose create fails can be replaced.
    delete_protected: false,
    virtio_scsi: spec.disks.some((disk) => disk.interface === 'virtio_scsi') ? { enabled: true } : undefined,
    // An empty element drops the template's first-boot data. Any other is merged with it, and keeps its password.
    initialization: hasFirstBootData(spec) || (await isManaged(context, template)) ? {} : undefined,
    disk_attachments: copies.length > 0 ? { disk_attachment: copies } : undefined,
  };
}

/** Sets up disks, interfaces, tags and groups before the first start. */
export async function create(context: VmCreateContext): Promise<void> {
  const { spec } = context;
  const cluster = await clusterNamed(context, spec.cluster);
  const { template, storage_domain } = spec;
  // A manifest that has moved its thin disks must also apply from scratch.
  if (context.object.keepsData && !context.resumed && !spec.clone && template?.address && storage_domain)
    await copyBases(context, template.$to, await domainNamed(context, storage_domain, cluster));
  const body = context.resumed ? {} : await definition(context, cluster);
  const id = await context.make('create', () => add(context, `/vms?clone=${spec.clone}`, { vm: body }));

  context.progress('waiting for its disks');
  const vm = await sound(context, `/vms/${id}`, 'the new VM');
  const inherited = inheritedIn(await attachmentsOf(context, id), context.object).map(({ disk }) => disk.id);
  if (context.object.notes.inherited === undefined) await context.note({ inherited, booted: false });
  for (const disk of inherited) await sound(context, `/disks/${disk}`, 'its disk');

  if (context.resumed && isRunning(vm)) await noteBooted(context);
  if (spec.interfaces && !context.object.notes.booted) await syncNics(context, id, cluster, spec.interfaces, 'all');
  if (hasFirstBootData(spec) && !context.object.notes.booted)
    await context.step('first-boot data', async () =>
      editVm(context, vm, { initialization: initializationOf(spec, (await nicsOf(context, id)).length) }),
    );
  // The earlier attempt may have used another spec. The update that follows a resumed create does the rest.
  if (context.resumed) return;

  if (spec.root_size !== undefined) await growRoot(context, id, spec.root_size);
  await syncDisks(context, id, spec.disks, []);
  if (spec.cdrom) await setCdrom(context, id, spec.cdrom);
  await syncTags(context, vm, spec.tags, []);
  await syncGroups(context, vm, spec.affinity_groups, []);
  if (spec.graphics === 'none') await removeConsoles(context, id);
  if (spec.running) {
    await powerPolicyFor(context, id, spec).start();
    await noteBooted(context);
  }
  if (spec.delete_protected)
    await context.step('protect', async () =>
      editVm(context, await sound(context, `/vms/${id}`, 'the VM'), { delete_protected: true }),
    );
}
