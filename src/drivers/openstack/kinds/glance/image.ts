import { createHash, getHashes } from 'node:crypto';
import * as z from 'zod';
import type { Mark, Verdict } from '../../../../sdk/index.ts';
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
import { HostError } from '../../../../util/errors.ts';
import { GiB, MiB } from '../../../../util/units.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { fetchExisting, get, type Host, pathOf } from '../../api/collection.ts';
import { unless } from '../../api/errors.ts';
import { retryOnConflict, waitFor } from '../../api/waits.ts';
import type { Create, CreateNotes } from '../shared/contexts.ts';
import { droppedKeys } from '../shared/dropped-keys.ts';
import { extrasOf, keysAdded, refuseDelete, tagsAdded } from '../shared/extras.ts';
import { metadata, objectName, sizeIn, trimmedText } from '../shared/fields.ts';
import { markMetadata } from '../shared/metadata.ts';
import { type Observed, observationOf, observationsOf, PROJECT_ATTRIBUTE } from '../shared/observation.ts';
import { MARK_KEY, TRASH_KEY } from '../shared/ownership.ts';
import { createObject, deleteObject } from '../shared/steps.ts';
import { refuseIfKept } from '../shared/trash.ts';
import { type GlanceImage, images, patch, TOKEN_KEY } from './collection.ts';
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

function markProperties(mark: Mark): Record<string, string> {
  return { ...markMetadata(mark), [TOKEN_KEY]: mark.token };
}

function glanceFields({ name, visibility = 'shared', min_disk = 0, min_memory = 0, tags = [] }: Spec) {
  return { name, visibility, min_disk: min_disk / GiB, min_ram: min_memory / MiB, tags };
}

async function compare(shown: GlanceImage, source: Image<Format>, transfer: Transfer): Promise<Verdict | undefined> {
  if (shown.status !== 'active' && shown.status !== 'deactivated')
    return { is: 'broken', why: `it is ${shown.status}` };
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

export const image = defineKind<OpenStackClient, Spec, CreateNotes>({
  meta: {
    name: 'openstack.image',
    description: 'A Glance image, uploaded from a file or a URL.',
    schema,
    attributes: { created_at: 'When it was created.', ...PROJECT_ATTRIBUTE },
    rules: {
      ...imageRules,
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
      if (spec.source === undefined)
        tools.refuse({
          path: [],
          message: 'an image needs a source',
          remedy: 'Add source. To use an existing image, put its name under lookup.',
        });
      return expandImage({ ...spec, tags: withoutRepeats(spec.tags) });
    },
  },

  read: {
    prepare: prepareImageAs(FORMATS),
    preparedFrom: IMAGE_FIELDS,

    ...observationsOf<GlanceImage, Spec>(images, (_, item) => read(item)),

    extras: extrasOf<GlanceImage, Spec>(images, async (host, item, { formerSpecs }, { values }) => [
      // Glance keeps the progress of its own tasks under this prefix.
      ...keysAdded(
        'property',
        values.properties,
        formerSpecs.map((spec) => spec.properties),
      ).filter((label) => !label.includes('"os_glance_')),
      ...tagsAdded(item, formerSpecs),
      ...(await membersOf(host, item)).map((project) => `sharing with project ${project}`),
    ]),

    async check(context) {
      const id = context.action === 'delete' && context.object?.id;
      if (id && (await get(context, images, id))?.protected)
        refuseDelete(context, 'image', 'it is', ['protected'], 'Run "openstack image set --unprotected"');
    },
  },

  write: {
    async create(context) {
      const { spec, object } = context;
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

    delete: (context) => deleteObject(context, images),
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
      return compare(await fetchExisting(host, images, id), await obtainImage(spec as Spec, host, FORMATS), host);
    },

    // The source of an existing image is unknown, and servers can refer to an undeclared image by name.
    declare: async () => undefined,
  },
});
