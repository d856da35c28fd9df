import { capturedFrom, claim, defineKind, type Observation, type Tracked } from '../../../../sdk/index.ts';
import { declarable } from '../../../../toolkit/checks.ts';
import { imageRules } from '../../../../toolkit/images/fields.ts';
import { deriveImage, expandImage, IMAGE_FIELDS, prepareImage } from '../../../../toolkit/images/image.ts';
import { isTrashName } from '../../../../toolkit/trash.ts';
import { byId, change, type Host, listed, outlastRemoval, removeWithDisks, unlocked } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import { type Entity, NIL } from '../../api/entity.ts';
import { unlessMissing } from '../../api/faults.ts';
import { copyTemplateDisk } from '../disk/move.ts';
import { descriptionRule } from '../shared/fields.ts';
import { markRewriter, nameReleaser } from '../shared/marked-objects.ts';
import { descriptionAfter, markOn, oursAmong } from '../shared/marks.ts';
import { asWritten, clustersOf, domainNamed, matching } from '../shared/names.ts';
import { protectionOf, throwIfRefused } from '../shared/protection.ts';
import { subcollectionOf } from '../shared/subcollections.ts';
import { checkDelete, checkPut } from './check.ts';
import { create, hasTemporaries, removeTemporaries } from './create.ts';
import { type Spec, schema } from './schema.ts';
import { type TemplateNotes, trash } from './trash.ts';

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

export const template = defineKind<OvirtClient, Spec, TemplateNotes>({
  meta: {
    name: 'ovirt.template',
    description: 'What VMs are made from: a copy of a VM, or a disk image.',
    schema,
    attributes: { disks: 'The ids of its disks.', version: 'Its version number.' },
    rules: {
      ...imageRules,
      name: 'none',
      description: descriptionRule,
      vm: capturedFrom,
      cluster: 'replace',
      storage_domain: {
        effect: 'replace',
        keepingData: 'none',
        caveats: () => [
          'its disks are copied there, and stay on their former domain too, where thin disks may rest on them',
        ],
      },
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

    expand(spec, { refuse }) {
      if (spec.source !== undefined && spec.vm !== undefined) {
        refuse({ path: ['vm'], message: 'source and vm cannot be used together', remedy: 'Keep one.' });
      }
      for (const field of spec.source === undefined ? [] : (['cluster', 'storage_domain'] as const)) {
        if (spec[field] === undefined)
          refuse({ path: [], message: `a template from source needs "${field}"`, remedy: 'Add it.' });
      }
      for (const field of ONLY_WITH_SOURCE.filter((name) => spec.vm !== undefined && spec[name] !== undefined))
        refuse({ path: [field], message: `${field} cannot be used with vm`, remedy: 'Set it on the VM.' });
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
    create,

    async update(context) {
      const { storage_domain } = context.spec;
      if (storage_domain && context.changed('storage_domain'))
        for (const { id } of await subcollectionOf(context, 'templates', context.id, 'disk_attachments'))
          await context.step(`copy ${id}`, async () =>
            copyTemplateDisk(context, id, await domainNamed(context, storage_domain)),
          );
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
