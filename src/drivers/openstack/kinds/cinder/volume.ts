import * as z from 'zod';
import { defineKind, growOnly, reference, type Tracked, unlessDropped } from '../../../../sdk/index.ts';
import { declarable } from '../../../../toolkit/checks.ts';
import { UserError } from '../../../../util/errors.ts';
import { GiB } from '../../../../util/units.ts';
import { isUuidLike } from '../../../../util/uuid.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { get, type Host, put } from '../../api/collection.ts';
import { images } from '../glance/collection.ts';
import { captureFields, captureRules, captureSource, checkCaptureFields, isRoot } from '../shared/capture.ts';
import type { CreateNotes, ImageNotes } from '../shared/contexts.ts';
import { attachmentsAdded, extrasOf, keysAdded } from '../shared/extras.ts';
import { metadata, objectName, sizeIn, textOrNull, trimmedText, withPlainKeys } from '../shared/fields.ts';
import { markMetadata, metadataMarkRewriter, updateMetadata, withoutMark } from '../shared/metadata.ts';
import { type Observed, observationsOf, PROJECT_ATTRIBUTE } from '../shared/observation.ts';
import { idOf, imageIdToNote, sourceImage } from '../shared/references.ts';
import { createObject } from '../shared/steps.ts';
import { refuseIfKept } from '../shared/trash.ts';
import { zonesOf } from '../shared/zones.ts';
import { deleteVolume, failure, runAction } from './actions.ts';
import { checkVolume, ON_ITS_HOST } from './check.ts';
import { idleVolume, type Volume, volumeImageId, volumes, volumeTypes } from './collection.ts';
import { snapshotLabel, snapshotsOf } from './snapshots.ts';
import { volumeTrash } from './trash.ts';

const schema = z.strictObject({
  name: objectName.optional(),
  description: z.string().max(255).optional().describe('Free text.'),
  size: sizeIn('GiB').describe('Whole GiB. It can grow in place, even while attached, but not shrink.'),
  type: z
    .string()
    .optional()
    .describe("The name or id of its volume type. A change moves its data. Defaults to the cloud's."),
  image: reference('openstack.image').optional().describe('The image to fill it from.'),
  ...captureFields,
  availability_zone: z.string().optional().describe('Where it is kept. By default the cloud chooses.'),
  metadata: withPlainKeys(metadata, '/').optional().describe('Keys and values for other tools.'),
});

type Spec = z.output<typeof schema> & {
  /** For a boot volume: the zone of its server. */
  server_zone?: string;
};
type Notes = CreateNotes & ImageNotes;

/** Cinder takes the id of a type too, but a volume shows only its name. */
async function typeName(host: Host, written: string | undefined): Promise<string | undefined> {
  return (written && isUuidLike(written) && (await get(host, volumeTypes, written))?.name) || written;
}

/** Nova may refuse a boot volume from another zone. But many clouds have zones in Nova that Cinder does not know. */
async function zoneFor(host: Host, { availability_zone, server_zone }: Spec): Promise<string | undefined> {
  if (availability_zone || !server_zone) return availability_zone;
  return (await zonesOf(host, 'Cinder'))?.find((zone) => zone === server_zone);
}

async function volumeToClone(host: Host, { from_machine, from_disk }: Spec): Promise<string | undefined> {
  if (!from_machine) return undefined;
  const { volume } = await captureSource(host, from_machine, from_disk);
  if (volume) return volume.id;
  throw new UserError(ON_ITS_HOST.message, ON_ITS_HOST.remedy);
}

async function read(host: Host, item: Volume, object?: Tracked<Spec, Notes>): Promise<Observed<Spec>> {
  const imageId = volumeImageId(item);
  const hasType = (await typeName(host, object?.spec.type)) === item.volume_type;
  return {
    values: {
      name: item.name || null,
      description: textOrNull(item.description, object?.spec.description),
      size: item.size * GiB,
      type: hasType ? object?.spec.type : item.volume_type || undefined,
      image: imageId ? await sourceImage(host, images, imageId, object?.spec.image, object?.notes.image) : undefined,
      // Cinder may fall back to another zone. That is not drift, because a replacement would end up there too.
      availability_zone: object?.spec.availability_zone ?? item.availability_zone,
      metadata: withoutMark(item.metadata),
    },
    attributes: { multiattach: item.multiattach },
  };
}

/** Cinder shows two keys of its own among a volume's metadata while it is attached or read-only. */
function usersMetadata(entries: Readonly<Record<string, string>>): Record<string, string> {
  const { readonly: _, attached_mode: __, ...rest } = withoutMark(entries);
  return rest;
}

export const volume = defineKind<OpenStackClient, Spec, Notes>({
  meta: {
    name: 'openstack.volume',
    description:
      'A Cinder disk that outlives the servers that use it: blank, filled from an image, or cloned from a server.',
    schema,
    attributes: { multiattach: 'Whether several servers can have it at once.', ...PROJECT_ATTRIBUTE },
    rules: {
      name: 'none',
      description: trimmedText,
      size: growOnly,
      type: unlessDropped('live'),
      image: 'replace',
      ...captureRules,
      availability_zone: {
        ...unlessDropped('replace'),
        keepingData: {
          refuse: 'cannot change under keep_data: Cinder moves a volume to another zone only with its type',
          remedy:
            'Drop availability_zone, and give a type that is tied to that zone. Or use --replace, which loses the data.',
        },
      },
      metadata: 'none',
      server_zone: 'transient',
    },
    removal: 'data-loss',
    namesRepeat: true,
  },

  plan: {
    expand(spec, tools) {
      checkCaptureFields(spec, 'image', tools);
      if (isRoot(spec.from_disk) && tools.target(spec.from_machine)?.spec.image)
        tools.refuse({ path: ['from_machine'], ...ON_ITS_HOST });
      return spec;
    },
  },

  read: {
    ...observationsOf(volumes, read),

    check: checkVolume,

    extras: extrasOf<Volume, Spec, Notes>(volumes, async (host, item, { formerSpecs }) => [
      ...(await snapshotsOf(host, item.id)).map(snapshotLabel),
      ...attachmentsAdded(
        host,
        item.attachments.map(({ server_id }) => server_id),
      ),
      ...keysAdded(
        'metadata',
        usersMetadata(item.metadata),
        formerSpecs.map((spec) => spec.metadata),
      ),
    ]),
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      const id = await createObject(context, volumes, async (notes) => {
        notes.image = spec.image && (await idOf(context, images, spec.image));
        return {
          name: spec.name,
          description: spec.description,
          size: spec.size / GiB,
          volume_type: spec.type,
          imageRef: notes.image,
          source_volid: await volumeToClone(context, spec),
          availability_zone: await zoneFor(context, spec),
          metadata: { ...spec.metadata, ...markMetadata(object.mark) },
        };
      });
      await context.step('build', async () => {
        const built = await idleVolume(context, id);
        if (built.status.startsWith('error')) throw await failure(context, built, 'make the volume');
      });
    },

    async update(context) {
      const { spec, id } = context;
      if (context.changed('name', 'description')) {
        const description = context.changed('description') ? (spec.description ?? '') : undefined;
        await context.step('rename', () => put(context, volumes, id, { name: spec.name ?? '', description }));
      }
      await updateMetadata(context, volumes);
      if (context.changed('size')) {
        const json = { 'os-extend': { new_size: spec.size / GiB } };
        await context.step('grow', () =>
          runAction(context, id, 'grow the volume', json, ({ size }) => size * GiB >= spec.size),
        );
      }
      if (context.changed('type') && spec.type) {
        const json = { 'os-retype': { new_type: spec.type, migration_policy: 'on-demand' } };
        const name = await typeName(context, spec.type);
        await context.step('retype', () =>
          runAction(context, id, 'retype the volume', json, (now) => now.volume_type === name),
        );
      }
    },

    async delete(context) {
      const { id } = context.object;
      if (id !== undefined) await context.step('delete', () => deleteVolume(context, id));
    },

    rewriteMark: metadataMarkRewriter(volumes),
  },

  trash: volumeTrash,

  adoption: {
    declare: async (_, { values }) => ({
      fields: declarable(schema, { ...values, metadata: usersMetadata(values.metadata ?? {}) }, ['metadata']),
    }),
    async adopt(host, { id, values }, spec) {
      await refuseIfKept(host, volumes, id);
      return { notes: { image: imageIdToNote(values.image, spec.image) } };
    },
  },
});
