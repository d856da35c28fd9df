import type { CreateContext, StepContext, Tracked } from '../../../../sdk/index.ts';
import { obtainImage } from '../../../../toolkit/images/image.ts';
import { UserError } from '../../../../util/errors.ts';
import { add, type Host, sound, unlocked } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Fields } from '../../api/entity.ts';
import { removeDisk } from '../disk/storage.ts';
import { upload } from '../disk/upload.ts';
import { hasCaptureSnapshot, removeCaptureSnapshot, takeCaptureSnapshot } from '../shared/capture.ts';
import { DEFAULT_TEMPLATE_OS, firmwareFields } from '../shared/hardware.ts';
import { withMark } from '../shared/marks.ts';
import { clusterNamed, domainNamed, idOf } from '../shared/names.ts';
import { needsTpm } from '../shared/systems.ts';
import { createTemporaryVm, removeTemporaryVm, temporaryId, temporaryVmPath } from '../shared/temporary-vm.ts';
import { untilSteady } from '../vm/power.ts';
import type { Spec } from './schema.ts';
import type { TemplateNotes } from './trash.ts';

type Context = CreateContext<OvirtClient, Spec, TemplateNotes>;

export async function hasTemporaries(host: Host, object: Tracked<Spec, TemplateNotes>): Promise<boolean> {
  if (object.notes.capturing) return hasCaptureSnapshot(host, object);
  const [{ client }, { mark }] = [host, object];
  return !!((await client.get(temporaryVmPath(mark))) ?? (await client.get(`/disks/${temporaryId(mark, 'disk')}`)));
}

export async function removeTemporaries(context: StepContext<OvirtClient, Spec, TemplateNotes>): Promise<void> {
  const { mark, notes } = context.object;
  if (notes.capturing) return removeCaptureSnapshot(context);
  await context.step('remove temporary VM', () => removeTemporaryVm(context, mark));
  await context.step('remove temporary disk', () => removeDisk(context, temporaryId(mark, 'disk'), notes.transfer));
}

/** Only a VM can become a template, so the image is uploaded to a temporary disk on a temporary VM. */
async function vmFromImage(context: Context): Promise<string> {
  const { spec, object } = context;
  const image = await obtainImage(spec, context);
  if (image.format === 'iso') {
    throw new UserError(
      'source is an ISO, not a disk image',
      'Upload it as an ovirt.disk, and give that to a VM as cdrom.',
    );
  }
  const cluster = await clusterNamed(context, spec.cluster ?? '');
  const id = temporaryId(object.mark, 'disk');
  const domain = await domainNamed(context, spec.storage_domain ?? '', cluster);
  const request = { id, image, domain, alias: spec.name, description: '', sparse: spec.sparse };
  await context.step('upload', () => upload(context, request, image));
  const attachment = { disk: { id }, bootable: true, interface: spec.interface ?? 'virtio_scsi' };
  const tpm_enabled = (await needsTpm(context, spec.os_type)) || undefined;
  const os = { type: spec.os_type ?? DEFAULT_TEMPLATE_OS };
  const settings = { type: 'server', os, tpm_enabled, ...firmwareFields(spec.firmware) };
  await context.step('temporary VM', () => createTemporaryVm(context, object.mark, cluster.id, attachment, settings));
  return temporaryId(object.mark, 'vm');
}

/** The engine copies a stopped VM as it is, and any other only from a snapshot. */
async function originOf(context: Context): Promise<Fields> {
  const { vm, source } = context.spec;
  if (!vm && source === undefined)
    throw new UserError('its copy was interrupted', 'Put vm back, or remove the template.');
  const id = vm ? await idOf(context, '/vms', vm, 'VM') : await vmFromImage(context);
  if ((await untilSteady(context, id)).status === 'down') return { id };
  return { id, snapshots: { snapshot: { id: await takeCaptureSnapshot(context, id) } } };
}

export async function create(context: Context): Promise<void> {
  const { spec, object } = context;
  let { id } = object;
  if (id === undefined) {
    const template = {
      name: spec.name,
      description: spec.description ?? '',
      comment: withMark('', object.mark),
      vm: await originOf(context),
      // It would otherwise take both from the VM, and hand its address and password to every VM made from it.
      initialization: {},
      delete_protected: false,
      cluster: spec.cluster && { id: (await clusterNamed(context, spec.cluster)).id },
    };
    id = await context.make('create', () => add(context, '/templates', { template }));
  }
  context.progress('copying its disks');
  await sound(context, `/templates/${id}`, 'the new template');
  if (spec.vm && !context.object.notes.capturing)
    await unlocked(context, `/vms/${await idOf(context, '/vms', spec.vm, 'VM')}`);
  else await removeTemporaries(context);
}
