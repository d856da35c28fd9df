import { add, sound } from '../../api/calls.ts';
import { type Entity, type Fields, NIL } from '../../api/entity.ts';
import { withMark } from '../shared/marks.ts';
import { clusterNamed, instanceTypeId, templateFor } from '../shared/names.ts';
import type { VmCreateContext } from './contexts.ts';
import { attachmentsOf, copiesOf, growRoot, inheritedIn, setCdrom, syncDisks } from './devices/disks.ts';
import { syncGroups, syncTags } from './devices/memberships.ts';
import { syncNics } from './devices/nics.ts';
import { initializationOf, noteBooted } from './first-boot.ts';
import { isRunning, powerPolicyFor } from './power.ts';
import { settingsFor } from './settings.ts';

async function definition(context: VmCreateContext, cluster: Entity): Promise<Fields> {
  const {
    spec,
    object: { mark },
  } = context;
  const template = spec.template ? await templateFor(context, spec.template, cluster) : NIL;
  const copies = template === NIL ? [] : await copiesOf(context, template, spec, cluster, mark);
  // Engines before 4.4 know of Ignition only through the operating system.
  const os_type = spec.os_type ?? (spec.ignition === undefined ? undefined : 'rhcos_x64');
  const boot = spec.boot ?? (spec.cdrom && (['hd', 'cdrom'] as const));
  return {
    ...(await settingsFor(context, { ...spec, os_type, boot: boot && [...boot] })),
    id: mark.token,
    comment: withMark('', mark, mark.token),
    cluster: { id: cluster.id },
    template: { id: template },
    instance_type: spec.instance_type && { id: await instanceTypeId(context, spec.instance_type) },
    // If the VM inherited delete protection from its template, it could never be destroyed.
    delete_protected: false,
    virtio_scsi: spec.disks.some((disk) => disk.interface === 'virtio_scsi') ? { enabled: true } : undefined,
    initialization: initializationOf(spec),
    disk_attachments: copies.length > 0 ? { disk_attachment: copies } : undefined,
  };
}

/** Sets up disks, interfaces, tags and groups before the first start. */
export async function create(context: VmCreateContext): Promise<void> {
  const { spec } = context;
  const cluster = await clusterNamed(context, spec.cluster);
  const body = context.resumed ? {} : await definition(context, cluster);
  const id = await context.make('create', () => add(context, `/vms?clone=${spec.clone}`, { vm: body }));

  context.progress('waiting for its disks');
  const vm = await sound(context, `/vms/${id}`, 'the new VM');
  const inherited = inheritedIn(await attachmentsOf(context, id), context.object).map(({ disk }) => disk.id);
  if (context.object.notes.inherited === undefined) await context.note({ inherited, booted: false });
  for (const disk of inherited) await sound(context, `/disks/${disk}`, 'its disk');

  if (context.resumed && isRunning(vm)) await noteBooted(context);
  if (spec.interfaces && !context.object.notes.booted) await syncNics(context, id, cluster, spec.interfaces, 'all');
  // The earlier attempt may have used another spec. The update that follows a resumed create does the rest.
  if (context.resumed) return;

  if (spec.root_size !== undefined) await growRoot(context, id, spec.root_size);
  await syncDisks(context, id, spec.disks, []);
  if (spec.cdrom) await setCdrom(context, id, spec.cdrom);
  await syncTags(context, vm, spec.tags, []);
  await syncGroups(context, vm, spec.affinity_groups, []);
  if (!spec.running) return;
  await powerPolicyFor(context, id, spec).start();
  await noteBooted(context);
}
