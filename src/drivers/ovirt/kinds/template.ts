import * as z from 'zod';
import {
  type CheckContext,
  type CreateContext,
  claim,
  defineKind,
  known,
  type Observation,
  reference,
  type StepContext,
  type Tracked,
} from '../../../sdk/index.ts';
import { declarable } from '../../../toolkit/checks.ts';
import { type ImageSpec, imageFields, imageRules } from '../../../toolkit/images/fields.ts';
import { deriveImage, expandImage, IMAGE_FIELDS, obtainImage, prepareImage } from '../../../toolkit/images/image.ts';
import { isTrashName } from '../../../toolkit/trash.ts';
import { UserError } from '../../../util/errors.ts';
import {
  add,
  byId,
  change,
  type Host,
  listed,
  outlastRemoval,
  removeWithDisks,
  sound,
  unlocked,
} from '../api/calls.ts';
import type { OvirtClient } from '../api/client.ts';
import { type Entity, NIL } from '../api/entity.ts';
import { unlessMissing } from '../api/faults.ts';
import { sparseField } from './disk/schema.ts';
import { removeDisk } from './disk/storage.ts';
import { upload } from './disk/upload.ts';
import { descriptionField, descriptionRule, objectName } from './shared/fields.ts';
import { busField, DEFAULT_TEMPLATE_OS, firmwareField, firmwareFields, osTypeField } from './shared/hardware.ts';
import { markRewriter, nameReleaser } from './shared/marked-objects.ts';
import { descriptionAfter, markOn, oursAmong, withMark } from './shared/marks.ts';
import { asWritten, checkName, choose, clusterNamed, clustersOf, domainNamed, idOf, matching } from './shared/names.ts';
import { protectionOf, throwIfRefused } from './shared/protection.ts';
import { subcollectionOf } from './shared/subcollections.ts';
import { checkOsType, checkTpm, needsTpm, systemOf } from './shared/systems.ts';
import { createTemporaryVm, removeTemporaryVm, temporaryId, temporaryVmPath } from './shared/temporary-vm.ts';
import { LONGEST_TEMPLATE_NAME, type TemplateNotes, trash } from './template-trash.ts';

const schema = z.strictObject({
  name: objectName(LONGEST_TEMPLATE_NAME).describe('Its name, which is unique in its data center.'),
  description: descriptionField,
  vm: reference('ovirt.vm').optional().describe('A stopped VM to copy. Give this or source.'),
  ...imageFields,
  cluster: z.string().optional().describe('With source: the name of its cluster.'),
  storage_domain: z.string().optional().describe('With source: the name of the data domain for its disk.'),
  sparse: sparseField,
  interface: busField.optional().describe('With source: the bus of its disk. Defaults to virtio_scsi.'),
  os_type: osTypeField,
  firmware: firmwareField,
});

type Spec = z.output<typeof schema> & ImageSpec;

const ONLY_WITH_SOURCE = ['storage_domain', 'sparse', 'interface', 'os_type', 'firmware'] as const;

async function read(host: Host, entity: Entity, tracked: boolean): Promise<Observation<Spec>> {
  const disks = await subcollectionOf(host, 'templates', entity.id, 'disk_attachments');
  return {
    id: entity.id,
    mark: markOn(entity, 'comment'),
    values: {
      name: entity.name,
      description: entity.text('description') ?? null,
      cluster: tracked ? undefined : asWritten(await clustersOf(host), entity.link('cluster'), undefined),
    },
    attributes: { disks: disks.map(({ id }) => id), version: entity.number('version/version_number') ?? null },
  };
}

async function findOurs(host: Host, object: Tracked<Spec>): Promise<Entity | undefined> {
  return object.id
    ? byId(host, '/templates', object.id)
    : oursAmong(await listed(host, '/templates'), object, 'comment');
}

async function hasTemporaries({ client }: Host, { mark }: Tracked<Spec>): Promise<boolean> {
  return !!((await client.get(temporaryVmPath(mark))) ?? (await client.get(`/disks/${temporaryId(mark, 'disk')}`)));
}

async function removeTemporaries(context: StepContext<OvirtClient, Spec, TemplateNotes>): Promise<void> {
  const { mark, notes } = context.object;
  await context.step('remove temporary VM', () => removeTemporaryVm(context, mark));
  await context.step('remove temporary disk', () => removeDisk(context, temporaryId(mark, 'disk'), notes.transfer));
}

/** Only a VM can become a template, so the image is uploaded to a temporary disk on a temporary VM. */
async function vmFromImage(context: CreateContext<OvirtClient, Spec, TemplateNotes>): Promise<string> {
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

type Check = CheckContext<OvirtClient, Spec, TemplateNotes>;

async function checkDelete(context: Check): Promise<void> {
  const { object, leaving, refuse } = context;
  if (!object?.id) return;
  const protection = protectionOf(await byId(context, '/templates', object.id));
  if (protection) refuse(protection);
  const users = (await listed(context, '/vms')).filter(
    (vm) => vm.link('template') === object.id && !leaving.has(vm.id),
  );
  if (users.length > 0)
    refuse({
      path: [],
      message: `its disks are the base of ${users.map(({ name }) => name).join(', ')}`,
      remedy: 'Keep it with lifecycle.retain. Or delete those VMs, which loses their data.',
    });
}

async function checkPut(context: Check): Promise<void> {
  const { spec, action, refuse } = context;
  if (action === 'update') return;
  if (spec.source === undefined && spec.vm === undefined)
    refuse({ path: [], message: 'a new template needs a source or a vm', remedy: 'Add one.' });
  const cluster = await checkName(context, ['cluster'], spec.cluster, (name) => clusterNamed(context, name));
  await checkName(context, ['storage_domain'], spec.storage_domain, (name) => domainNamed(context, name, cluster));
  await checkOsType(context, spec.os_type);
  if (cluster && (await needsTpm(context, known(spec.os_type)))) {
    const firmware = spec.firmware ?? systemOf(await byId(context, '/templates', NIL)).firmware;
    await checkTpm(context, { firmware: known(firmware), tpm: true }, cluster);
  }
  const vm = await checkName(context, ['vm'], known(spec.vm), async (name) =>
    choose(await listed(context, '/vms'), name, 'VM'),
  );
  if (vm && ['up', 'paused', 'suspended'].includes(vm.status ?? '') && !context.followsChange('vm'))
    refuse({ path: ['vm'], message: 'only a stopped VM can become a template', remedy: `Shut ${vm.name} down first.` });
}

export const template = defineKind<OvirtClient, Spec, TemplateNotes>({
  meta: {
    name: 'ovirt.template',
    description: 'What VMs are made from: a copy of a stopped VM, or a disk image.',
    schema,
    attributes: { disks: 'The ids of its disks.', version: 'Its version number.' },
    rules: {
      ...imageRules,
      name: 'none',
      description: descriptionRule,
      // A template does not depend on its source VM, which may be removed afterwards.
      vm: { effect: ({ after }) => (after === undefined ? 'none' : 'replace') },
      cluster: 'replace',
      storage_domain: 'replace',
      sparse: 'replace',
      interface: 'replace',
      os_type: 'replace',
      firmware: 'replace',
    },
    removal: 'data-loss',
    preferCreateFirst: true,
  },

  plan: {
    derive: deriveImage,
    claims: ({ name }) => [claim('template name', 'name', name)],

    expand(spec, { refuse, target }) {
      if (spec.source !== undefined && spec.vm !== undefined) {
        refuse({ path: ['vm'], message: 'source and vm cannot be used together', remedy: 'Keep one.' });
      }
      for (const field of spec.source === undefined ? [] : (['cluster', 'storage_domain'] as const)) {
        if (spec[field] === undefined)
          refuse({ path: [], message: `a template from source needs "${field}"`, remedy: 'Add it.' });
      }
      for (const field of ONLY_WITH_SOURCE.filter((name) => spec.vm !== undefined && spec[name] !== undefined))
        refuse({ path: [field], message: `${field} cannot be used with vm`, remedy: 'Set it on the VM.' });
      if (target(spec.vm)?.spec.running === true) {
        refuse({
          path: ['vm'],
          message: 'only a stopped VM can become a template',
          remedy: 'Give it "running: false".',
        });
      }
      return expandImage(spec);
    },
  },

  read: {
    prepare: prepareImage,
    preparedFrom: IMAGE_FIELDS,

    async observe(host, object) {
      const entity = await findOurs(host, object);
      const seen = entity && (await unlessMissing(read(host, entity, true)));
      // The engine locks a template while it removes its disks.
      if (seen) return { ...seen, beingDeleted: object.deleting && entity.status !== 'ok' };
      await outlastRemoval(host, object.attributes.disks);
      return (await hasTemporaries(host, object)) ? { traces: true } : undefined;
    },

    async search(host, text) {
      const found = matching(await listed(host, '/templates'), text);
      const version = (entity: Entity) => entity.number('version/version_number') ?? 0;
      const latest = found.filter(
        (one) =>
          !found.some(
            (other) =>
              other.link('version/base_template') === one.link('version/base_template') &&
              version(other) > version(one),
          ),
      );
      return Promise.all((text === undefined ? found : latest).map((entity) => read(host, entity, false)));
    },

    check: (context) => (context.action === 'delete' ? checkDelete(context) : checkPut(context)),
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      let { id } = object;
      if (id === undefined) {
        const vm = spec.vm ? await idOf(context, '/vms', spec.vm, 'VM') : await vmFromImage(context);
        const template = {
          ...{
            name: spec.name,
            description: spec.description ?? '',
            comment: withMark('', object.mark),
            vm: { id: vm },
            // It would otherwise take both from the VM, and hand its address and password to every VM made from it.
            initialization: {},
            delete_protected: false,
          },
          cluster: spec.cluster && { id: (await clusterNamed(context, spec.cluster)).id },
        };
        await unlocked(context, `/vms/${vm}`);
        id = await context.make('create', () => add(context, '/templates', { template }));
      }
      context.progress('copying its disks');
      await sound(context, `/templates/${id}`, 'the new template');
      if (spec.vm) await unlocked(context, `/vms/${await idOf(context, '/vms', spec.vm, 'VM')}`);
      else await removeTemporaries(context);
    },

    async update(context) {
      if (!context.changed('name', 'description')) return;
      const template = { name: context.spec.name, description: descriptionAfter(context) };
      await context.step('edit', () => change(context, 'PUT', `/templates/${context.id}`, { template }));
    },

    release: nameReleaser('/templates', 'template'),
    rewriteMark: markRewriter('/templates', 'template', 'comment', true),

    async delete(context) {
      const entity = await findOurs(context, context.object);
      throwIfRefused(protectionOf(entity));
      if (await hasTemporaries(context, context.object)) await removeTemporaries(context);
      const path = `/templates/${entity?.id}`;
      // Wait before the step, so that another task's lock is never taken for that of this delete.
      if (entity && (await unlocked(context, path))) await context.step('delete', () => removeWithDisks(context, path));
    },
  },

  trash,

  adoption: {
    declare: async (_, { id, values }) =>
      id === NIL || isTrashName(values.name ?? '') ? undefined : { fields: declarable(schema, values) },

    async verify(host, { id }) {
      const status = (await unlocked(host, `/templates/${id}`))?.status;
      return status === 'ok' ? undefined : { is: 'broken', why: `it is ${status ?? 'gone'}` };
    },
  },
});
