import { createHash, getHashes } from 'node:crypto';
import * as z from 'zod';
import type { Verdict } from '../../../../sdk/index.ts';
import { defineKind, hasUnknown } from '../../../../sdk/index.ts';
import { withoutRepeats } from '../../../../toolkit/checks.ts';
import { bytesOf } from '../../../../toolkit/images/extents.ts';
import { type ImageSpec, imageFields, imageRules } from '../../../../toolkit/images/fields.ts';
import {
  deriveImage,
  expandImage,
  type Format,
  IMAGE_FIELDS,
  type Image,
  obtainImage,
  prepareImageAs,
  type Transfer,
} from '../../../../toolkit/images/image.ts';
import { HostError, UserError } from '../../../../util/errors.ts';
import { GiB, MiB } from '../../../../util/units.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { fetchExisting, get, type Host, pathOf } from '../../api/collection.ts';
import { unless } from '../../api/errors.ts';
import { retryOnConflict, waitFor } from '../../api/waits.ts';
import { captureFields, captureRules, checkCapture, checkCaptureFields } from '../shared/capture.ts';
import type { Create } from '../shared/contexts.ts';
import { droppedKeys } from '../shared/dropped-keys.ts';
import { extrasOf, keysAdded, refuseDelete, tagsAdded } from '../shared/extras.ts';
import { metadata, objectName, sizeIn, trimmedText } from '../shared/fields.ts';
import { type Observed, observationOf, observationsOf, PROJECT_ATTRIBUTE } from '../shared/observation.ts';
import { MARK_KEY, TRASH_KEY } from '../shared/ownership.ts';
import { createObject, deleteObject } from '../shared/steps.ts';
import { refuseIfKept } from '../shared/trash.ts';
import { beginCapture, type CaptureNotes, clonesFor, deleteClones, untilCaptured } from './capture.ts';
import { type GlanceImage, images, markProperties, patch, TOKEN_KEY } from './collection.ts';
import { imageLookup } from './lookup.ts';
import { imageTrash } from './trash.ts';

const FORMATS = ['qcow2', 'raw', 'iso', 'vmdk', 'vhd', 'vhdx', 'vdi'] as const;
/** How long an upload may go without a reply. Glance answers only once its store has the whole image. */
const UPLOAD_STALL_MS = 30 * 60_000;

const GLANCE_FIELDS = new Set([
  ...['id', 'name', 'status', 'owner', 'visibility', 'disk_format', 'container_format', 'size', 'virtual_size'],
  ...['min_disk', 'min_ram', 'tags', 'checksum', 'os_hash_algo', 'os_hash_value', 'os_hidden', 'protected'],
  ...['created_at', 'updated_at', 'self', 'file', 'schema', 'direct_url', 'locations', 'stores', MARK_KEY, TOKEN_KEY],
  TRASH_KEY,
]);

const schema = z.strictObject({
  name: objectName,
  ...imageFields,
  ...captureFields,
  visibility: z
    .enum(['private', 'shared', 'community', 'public'])
    .optional()
    .describe('Who can use it. Defaults to shared, which is nobody else until they are invited.'),
  min_disk: sizeIn('GiB').optional().describe('The smallest root disk that it boots on.'),
  min_memory: sizeIn('MiB').optional().describe('The least memory that it boots with.'),
  properties: metadata
    .refine(
      (entries) => !Object.keys(entries).some((key) => GLANCE_FIELDS.has(key)),
      "cannot have a key that is one of Glance's own fields",
    )
    .optional()
    .describe('Such as hw_disk_bus or os_distro.'),
  tags: z.array(z.string().min(1).max(255)).optional().describe('Its tags, all of them.'),
});

type Spec = z.output<typeof schema> & ImageSpec;

function glanceFields({ name, visibility = 'shared', min_disk = 0, min_memory = 0, tags = [] }: Spec) {
  return { name, visibility, min_disk: min_disk / GiB, min_ram: min_memory / MiB, tags };
}

function brokenUnlessWhole({ status }: GlanceImage): Verdict | undefined {
  return status === 'active' || status === 'deactivated' ? undefined : { is: 'broken', why: `it is ${status}` };
}

async function compare(shown: GlanceImage, source: Image<Format>, transfer: Transfer): Promise<Verdict | undefined> {
  const broken = brokenUnlessWhole(shown);
  if (broken) return broken;
  if (shown.size !== source.fileBytes)
    return { is: 'different', why: `it has ${shown.size} bytes, and the source ${source.fileBytes}` };
  if (!getHashes().includes(shown.os_hash_algo)) return undefined;
  const hash = createHash(shown.os_hash_algo);
  for await (const chunk of bytesOf(source, transfer)) hash.update(chunk);
  return hash.digest('hex') === shown.os_hash_value
    ? { is: 'proved' }
    : { is: 'different', why: "its hash is not the source's" };
}

/** Uploads if the image is `queued`. After a broken upload, Glance takes a moment to put it back in that status. */
async function upload(context: Create<Spec>, id: string, source: Image<Format>): Promise<void> {
  const settled = () =>
    waitFor(context, () => fetchExisting(context, images, id).then((shown) => shown.status !== 'saving' && shown));
  await retryOnConflict(context, async () => {
    if ((await settled()).status !== 'queued') return;
    // Sent in chunks, so that Glance can tell a broken connection from the end of the file.
    const call = { upload: () => bytesOf(source, context), signal: context.signal, stallMs: UPLOAD_STALL_MS };
    await context.client.call('Glance', 'PUT', pathOf(images, id, 'file'), call);
  });
  const verdict = await compare(await settled(), source, context);
  if (verdict && verdict.is !== 'proved')
    throw new HostError(`Glance does not hold what was sent: ${verdict.why}`, 'refused', 'Apply again to replace it.');
}

const members = z.object({ members: z.array(z.object({ member_id: z.string() })) });

async function membersOf({ client }: Host, { id, visibility }: GlanceImage): Promise<string[]> {
  const reply =
    visibility === 'shared'
      ? await unless([403, 404], client.read('Glance', pathOf(images, id, 'members'), members))
      : undefined;
  return reply?.members.map(({ member_id }) => member_id) ?? [];
}

function read(item: GlanceImage): Observed<Spec> {
  return {
    values: {
      name: item.name,
      visibility: item.visibility as Spec['visibility'],
      min_disk: item.min_disk * GiB,
      min_memory: item.min_ram * MiB,
      properties: Object.fromEntries(
        Object.entries(item).flatMap(([key, value]) => (GLANCE_FIELDS.has(key) ? [] : [[key, String(value)]])),
      ),
      tags: item.tags,
    },
    attributes: { created_at: item.created_at },
  };
}

/** Nova and Cinder choose the settings of the image that they create, so the manifest's are written afterwards. */
async function capture(context: Create<Spec, CaptureNotes>): Promise<void> {
  const { spec, object } = context;
  const id = object.id ?? (spec.from_machine && (await beginCapture(context, spec.from_machine)));
  if (!id) throw new UserError('its copy was interrupted', 'Put from_machine back, or remove the image.');
  const shown = await untilCaptured(context, id);
  if (!object.notes.inherited) await context.note({ inherited: Object.keys(read(shown).values.properties ?? {}) });
  // A minimum that the manifest does not set stays as the server's disk and image give it.
  const { min_disk = shown.min_disk * GiB, min_memory = shown.min_ram * MiB } = spec;
  const fields = { ...spec.properties, ...glanceFields({ ...spec, min_disk, min_memory }) };
  await context.step('describe', async () =>
    patch(context, id, fields, TRASH_KEY in (await fetchExisting(context, images, id)) ? [TRASH_KEY] : []),
  );
  await deleteClones(context);
}

const { observe, search } = observationsOf<GlanceImage, Spec>(images, (_, item) => read(item));

export const image = defineKind<OpenStackClient, Spec, CaptureNotes>({
  meta: {
    name: 'openstack.image',
    description: 'A Glance image, uploaded from a file or a URL, or copied from a server.',
    schema,
    attributes: { created_at: 'When it was created.', ...PROJECT_ATTRIBUTE },
    rules: {
      ...imageRules,
      ...captureRules,
      name: trimmedText,
      visibility: 'none',
      min_disk: 'none',
      min_memory: 'none',
      properties: 'none',
      tags: { effect: 'none', unordered: true },
    },
    removal: 'none',
    namesRepeat: true,
    preferCreateFirst: true,
  },

  plan: {
    derive: deriveImage,

    expand(spec, tools) {
      checkCaptureFields(spec, 'source', tools);
      return expandImage({ ...spec, tags: withoutRepeats(spec.tags) });
    },
  },

  read: {
    prepare: prepareImageAs(FORMATS),
    preparedFrom: IMAGE_FIELDS,

    async observe(host, object) {
      const seen = await observe(host, object);
      if (seen || !object.notes.hasClone) return seen;
      return (await clonesFor(host, object.mark)).length > 0 ? { traces: true } : undefined;
    },
    search,

    extras: extrasOf<GlanceImage, Spec, CaptureNotes>(
      images,
      async (host, item, { formerSpecs, notes }, { values }) => [
        // Glance keeps the progress of its own tasks under this prefix.
        ...keysAdded('property', values.properties, [
          ...formerSpecs.map((spec) => spec.properties),
          Object.fromEntries(notes.inherited?.map((key) => [key, '']) ?? []),
        ]).filter((label) => !label.includes('"os_glance_')),
        ...tagsAdded(item, formerSpecs),
        ...(await membersOf(host, item)).map((project) => `sharing with project ${project}`),
      ],
    ),

    async check(context) {
      const { action, spec } = context;
      if (action === 'create' || action === 'replace') {
        // An image that was copied from a server needs neither field once it exists.
        if (spec.source === undefined && spec.from_machine === undefined)
          context.refuse({
            path: [],
            message: 'an image needs a source',
            remedy: 'Add source or from_machine. To use an existing image, put its name under lookup.',
          });
        await checkCapture(context);
      }
      const id = context.action === 'delete' && context.object?.id;
      if (id && (await get(context, images, id))?.protected)
        refuseDelete(context, 'image', 'it is', ['protected'], 'Run "openstack image set --unprotected"');
    },
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      if (spec.source === undefined) return capture(context);
      const source = await obtainImage(spec, context, FORMATS);
      const id = await createObject(context, images, async () => ({
        ...spec.properties,
        ...glanceFields(spec),
        ...markProperties(object.mark),
        disk_format: source.format,
        container_format: 'bare',
      }));
      await context.step('upload', () => upload(context, id, source));
    },

    async update(context) {
      const { spec, id } = context;
      const changed = Object.entries(glanceFields(spec)).filter(([key]) =>
        context.changed(key === 'min_ram' ? 'min_memory' : (key as keyof Spec)),
      );
      await context.step('update', () =>
        patch(context, id, { ...spec.properties, ...Object.fromEntries(changed) }, droppedKeys(context, 'properties')),
      );
    },

    async delete(context) {
      await deleteClones(context);
      await deleteObject(context, images);
    },

    rewriteMark: (context) =>
      context.step('mark', () => patch(context, context.id, markProperties(context.object.mark))),
  },

  lookup: imageLookup((host, item) => observationOf(host, images, item, read(item))),

  trash: imageTrash,

  adoption: {
    async adopt(host, { id }) {
      await refuseIfKept(host, images, id);
      return {};
    },

    async verify(host, { id }, spec) {
      if (hasUnknown([spec.source, spec.checksum])) return undefined;
      if (spec.source === undefined) return brokenUnlessWhole(await fetchExisting(host, images, id));
      return compare(await fetchExisting(host, images, id), await obtainImage(spec as Spec, host, FORMATS), host);
    },

    // The source of an existing image is unknown, and servers can refer to an undeclared image by name.
    declare: async () => undefined,
  },
});
