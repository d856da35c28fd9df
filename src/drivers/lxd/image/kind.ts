import * as z from 'zod';
import {
  type CreateContext,
  defineKind,
  type Observation,
  type StepContext,
  type Tracked,
} from '../../../engine/contract.ts';
import { formatMark, type Mark } from '../../../engine/mark.ts';
import { imageFields, imageRules } from '../../../images/fields.ts';
import { deriveImage, expandImage, prepareImageAs } from '../../../images/image.ts';
import { localPath, textLike } from '../../../manifest/fields.ts';
import { pointTo } from '../../../manifest/pointer.ts';
import { hasUnknown, UNKNOWN } from '../../../manifest/value.ts';
import { UserError } from '../../../support/errors.ts';
import { parseReply } from '../../../transport/reply.ts';
import type { LxdClient, Route } from '../api/client.ts';
import { ensure, unlessMissing } from '../api/errors.ts';
import { outlastAll, outlastChanges } from '../api/operations.ts';
import { compact, MARK_KEY } from '../config.ts';
import { edit, insist } from '../entity.ts';
import { instanceType } from '../instance/schema.ts';
import {
  claimWithin,
  type Host,
  idOf,
  lockOn,
  plannedProject,
  projectField,
  projectOf,
  projectsWith,
} from '../scope.ts';
import { aliasKey, holderKey, holdersOf, imageSchema, imagesIn, type StoredImage, uploaderOf } from './read.ts';
import { fingerprintIn, isRemote, pullSource } from './source.ts';
import { FORMATS, metadataOf, type Sources, uploadOf } from './upload.ts';

const schema = z.strictObject({
  name: textLike(/^[^:\s\p{Cc}]+$/u, 'An alias cannot be empty, or hold a colon or a space.')
    .optional()
    .describe('An alias for it.'),
  remote: z.string().optional().describe('An image for the server to pull, such as ubuntu:24.04, instead of source.'),
  type: instanceType.describe('Which variant of remote to pull.'),
  ...imageFields,
  source: imageFields.source.describe(
    'The path or URL of a unified tarball, or of a root: squashfs, tarball or qcow2.',
  ),
  metadata: localPath.optional().describe('The path or URL of the metadata tarball of a split image.'),
  metadata_checksum: imageFields.checksum.describe('Like checksum, for metadata.'),
  public: z.boolean().optional().describe('Whether clients that the server does not trust may download it.'),
  project: projectField,
});

type Spec = z.output<typeof schema> & Sources;
type Context = StepContext<LxdClient, Spec>;

/** Set on an image that was there before any resource held it, which therefore outlives them. */
const KEEP_KEY = `${MARK_KEY}.keep`;

function collectionOf(host: Host, spec: Spec): Route {
  return { path: ['images'], project: projectOf(host, spec) };
}

function routeTo(host: Host, spec: Spec, ...path: string[]): Route {
  return { path: ['images', ...path], project: projectOf(host, spec) };
}

/** Each holder of an image has an id of its own. */
function idFor(host: Host, project: string, fingerprint: string, holder?: Mark): string {
  return idOf(host, project, holder ? `${fingerprint}#${holder.token.slice(0, 8)}` : fingerprint);
}

function observation(project: string, image: StoredImage, id: string, alias?: string, mark?: Mark): Observation<Spec> {
  const name = image.aliases.some((item) => item.name === alias) ? alias : null;
  return {
    id,
    mark,
    values: { name, public: image.public, project: pointTo(project) },
    attributes: { fingerprint: image.fingerprint, bytes: image.size },
  };
}

/** Uploads and pulls go on without their client, and do not say which image they are about. */
function outlastImports(host: Host, project: string): Promise<void> {
  return outlastAll(host, project, ({ description }) => description === 'Downloading image');
}

async function findOurs(host: Host, { id, spec, mark, notes }: Tracked<Spec>): Promise<StoredImage | undefined> {
  const project = projectOf(host, spec);
  if (id === undefined) await outlastImports(host, project);
  const all = await (id === undefined
    ? host.client.list(collectionOf(host, spec), imageSchema)
    : imagesIn(host, project));
  const isHeld = (image: StoredImage) => holderKey(mark) in image.properties || uploaderOf(image)?.token === mark.token;
  if (id === undefined) return all.find(isHeld);
  return all.find((image) => image.fingerprint === fingerprintIn(id) && (isHeld(image) || notes.unmarked));
}

/** Holders come and go one at a time, so that the last can tell that it is. */
function step(context: Context, name: string, work: () => Promise<unknown>): Promise<void> {
  return context.step(name, work, [lockOn(context, collectionOf(context, context.object.spec))]);
}

function setProperties(host: Host, spec: Spec, fingerprint: string, properties: Record<string, string | undefined>) {
  return edit(host, routeTo(host, spec, fingerprint), imageSchema, (now) => ({
    ...now,
    properties: compact({ ...now.properties, ...properties }),
  }));
}

function isForeign(image: StoredImage): boolean {
  return !image.cached && !uploaderOf(image) && holdersOf(image).length === 0;
}

/** The mark travels as the file name. Sent as a property, it crashes LXD 5.0 if the image has none of its own. */
async function upload(context: CreateContext<LxdClient, Spec>): Promise<() => Promise<string>> {
  const { client, spec, object, signal } = context;
  const { fingerprint, contentType, body } = await uploadOf(spec, client, context);
  const filename = formatMark(object.mark);
  return async () => {
    const route = routeTo(context, spec, fingerprint);
    await outlastChanges(context, route);
    const present = await client.find(route, imageSchema);
    if (!present) {
      const headers = { 'content-type': contentType, [client.header('filename')]: filename };
      await client.send(
        collectionOf(context, spec),
        { method: 'POST', headers, body: body(filename), signal },
        context,
      );
    }
    const keep = present && isForeign(present) && { [KEEP_KEY]: 'true' };
    await setProperties(context, spec, fingerprint, { [holderKey(object.mark)]: filename, ...keep });
    return fingerprint;
  };
}

/** The server downloads only what it lacks, and adds the properties either way. */
async function pull(context: CreateContext<LxdClient, Spec>): Promise<string> {
  const { client, spec, object } = context;
  const route = collectionOf(context, spec);
  if (!object.notes.foreign) {
    const all = await client.list(route, imageSchema);
    await context.note({ foreign: all.filter(isForeign).map(({ fingerprint }) => fingerprint.slice(0, 12)) });
  }
  const source = { ...pullSource(client, spec.remote ?? ''), image_type: spec.type };
  const properties = { [holderKey(object.mark)]: formatMark(object.mark) };
  const result = await insist(context, 'POST', route, { source, properties });
  return parseReply(z.object({ fingerprint: z.string() }), result, 'the server').fingerprint;
}

function wasThereBefore({ notes }: Tracked<Spec>, fingerprint: string): boolean {
  return Array.isArray(notes.foreign) && notes.foreign.includes(fingerprint.slice(0, 12));
}

async function aliasTarget(host: Host, spec: Spec, name: string): Promise<string | undefined> {
  return (await host.client.find(routeTo(host, spec, 'aliases', name), z.object({ target: z.string() })))?.target;
}

function addAlias(context: Context, name: string, target: string): Promise<void> {
  const { spec, mark } = context.object;
  const isOurs = async () => (await aliasTarget(context, spec, name)) === target;
  return step(context, 'alias', async () => {
    await setProperties(context, spec, target, { [aliasKey(mark)]: name });
    await ensure(insist(context, 'POST', routeTo(context, spec, 'aliases'), { name, target }), isOurs);
  });
}

async function removeAlias(context: Context, name: string | undefined, target: string): Promise<void> {
  const { spec } = context.object;
  if (name === undefined || (await aliasTarget(context, spec, name)) !== target) return;
  await step(context, 'remove alias', () =>
    unlessMissing(insist(context, 'DELETE', routeTo(context, spec, 'aliases', name))),
  );
}

function hold(context: Context, fingerprint: string): Promise<void> {
  const { spec, mark } = context.object;
  const properties = { [holderKey(mark)]: formatMark(mark), [aliasKey(mark)]: spec.name };
  return step(context, 'mark', () => setProperties(context, spec, fingerprint, properties));
}

function publish(context: Context, fingerprint: string, on: boolean): Promise<void> {
  const route = routeTo(context, context.object.spec, fingerprint);
  return step(context, 'set public', () => edit(context, route, imageSchema, (now) => ({ ...now, public: on })));
}

export const image = defineKind<LxdClient, Spec>({
  name: 'lxd.image',
  description: 'An image in a project. Resources with equal content share one, which goes with the last of them.',
  schema,
  attributes: { fingerprint: 'Its fingerprint.', bytes: 'Its size.' },
  rules: {
    name: 'none',
    remote: 'replace',
    type: 'replace',
    ...imageRules,
    metadata: 'transient',
    metadata_checksum: 'transient',
    metadata_image: { effect: 'replace', from: ['metadata', 'metadata_checksum'] },
    public: 'none',
    project: 'replace',
  },
  removal: 'none',
  preferCreateFirst: true,

  expand(spec, tools) {
    const refuse = (field: string, message: string, remedy: string) => tools.refuse({ path: [field], message, remedy });
    if ((spec.remote === undefined) === (spec.source === undefined))
      refuse('source', 'an image needs either source or remote', 'Give one of them.');
    if (typeof spec.remote === 'string' && !isRemote(spec.remote))
      refuse('remote', 'remote must name a remote and an image', 'Write it like ubuntu:24.04.');
    if (spec.metadata !== undefined && spec.source === undefined)
      refuse('metadata', 'metadata goes with a source', 'Remove it, or add source.');
    return { ...expandImage(spec), metadata_image: spec.metadata === undefined ? undefined : UNKNOWN };
  },

  derive(spec, pinned) {
    const [root, metadata] = [deriveImage(spec, pinned), deriveImage(metadataOf(spec), pinned && metadataOf(pinned))];
    if (!root || !metadata) return root;
    return async (signal) => ({ ...(await root(signal)), metadata_image: (await metadata(signal)).image });
  },

  async prepare(context) {
    await prepareImageAs([...FORMATS])(context);
    await prepareImageAs(['tar'])({ ...context, spec: metadataOf(context.spec) });
  },

  claims: ({ name, project }) => [claimWithin('image alias', 'name', project, name)],

  async observe(host, object) {
    const found = await findOurs(host, object);
    if (!found) return undefined;
    const project = projectOf(host, object.spec);
    const mark = [...holdersOf(found), uploaderOf(found)].find((other) => other?.token === object.mark.token);
    return observation(
      project,
      found,
      object.id ?? idFor(host, project, found.fingerprint, mark),
      object.spec.name,
      mark,
    );
  },

  async search(host, text, spec) {
    const everywhere = spec.project === undefined && text === undefined;
    const found: Observation<Spec>[] = [];
    for (const project of everywhere ? await projectsWith(host, 'images') : [plannedProject(host, spec)]) {
      if (project === undefined) continue;
      for (const item of await imagesIn(host, project)) {
        const isNamed = item.aliases.some(({ name }) => name === text);
        const holders = holdersOf(item).map((mark) => ({ mark, id: idFor(host, project, item.fingerprint, mark) }));
        const plain = { mark: undefined, id: idFor(host, project, item.fingerprint) };
        const alias = isNamed ? text : item.aliases[0]?.name;
        const matching = holders.filter(({ id }) => text === undefined || id === text);
        const isMeant =
          text === undefined ||
          isNamed ||
          text === plain.id ||
          (text.length >= 12 && item.fingerprint.startsWith(text));
        const owner = holders.find(({ mark }) => item.properties[aliasKey(mark)] === alias);
        for (const { id, mark } of matching.length > 0 ? matching : isMeant ? [owner ?? plain] : [])
          found.push(observation(project, item, id, mark ? item.properties[aliasKey(mark)] : alias, mark));
      }
    }
    return found;
  },

  async check({ client, spec, changed, refuse }) {
    try {
      if (changed('remote') && typeof spec.remote === 'string') pullSource(client, spec.remote);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      refuse({ path: ['remote'], message: error.message, remedy: error.remedy });
    }
  },

  adopt: async () => ({ notes: { unmarked: true } }),

  async verify(host, found, spec) {
    if (spec.source === undefined || hasUnknown([spec.source, spec.checksum, spec.metadata])) return undefined;
    const { fingerprint } = await uploadOf(spec as Spec, host.client, host);
    return fingerprint === found.attributes.fingerprint
      ? { is: 'proved' }
      : { is: 'different', why: `its source has the fingerprint ${fingerprint}` };
  },

  // Where its bytes came from is not known, and instances refer to it by fingerprint.
  declare: async () => undefined,

  async create(context) {
    const { spec, object } = context;
    if (object.id !== undefined) await hold(context, fingerprintIn(object.id) ?? '');
    else {
      const obtain = spec.remote === undefined ? await upload(context) : () => pull(context);
      const make = async () => idFor(context, projectOf(context, spec), await obtain(), object.mark);
      await context.make(spec.remote === undefined ? 'upload' : 'pull', make, [
        lockOn(context, collectionOf(context, spec)),
      ]);
    }
    const fingerprint = fingerprintIn(context.object.id ?? '') ?? '';
    if (wasThereBefore(context.object, fingerprint))
      await step(context, 'keep', () => setProperties(context, spec, fingerprint, { [KEEP_KEY]: 'true' }));
    if (spec.name !== undefined) await addAlias(context, spec.name, fingerprint);
    if (spec.public !== undefined) await publish(context, fingerprint, spec.public);
  },

  async update(context) {
    const { spec, formerSpecs } = context;
    const fingerprint = fingerprintIn(context.id) ?? '';
    for (const { name } of formerSpecs) if (name !== spec.name) await removeAlias(context, name, fingerprint);
    if (spec.name !== undefined && context.changed('name')) await addAlias(context, spec.name, fingerprint);
    if (context.changed('public')) await publish(context, fingerprint, spec.public ?? false);
  },

  async remark(context) {
    await hold(context, fingerprintIn(context.id) ?? '');
    if (context.object.notes.unmarked) await context.note({ unmarked: false });
  },

  async delete(context) {
    const { object } = context;
    const { spec, mark } = object;
    const found = await findOurs(context, object);
    if (!found) return;
    const route = routeTo(context, spec, found.fingerprint);
    const current = async () => {
      await outlastChanges(context, route);
      return context.client.find(route, imageSchema);
    };
    await removeAlias(context, found.properties[aliasKey(mark)] ?? spec.name, found.fingerprint);
    await step(context, 'delete', async () => {
      const now = await current();
      if (!now) return;
      const others = holdersOf(now).filter(({ token }) => token !== mark.token);
      const kept = KEEP_KEY in now.properties || wasThereBefore(object, now.fingerprint);
      if (others.length === 0 && !kept) return ensure(insist(context, 'DELETE', route), async () => !(await current()));
      const keep = kept && others.length > 0 ? 'true' : undefined;
      await setProperties(context, spec, now.fingerprint, {
        [holderKey(mark)]: undefined,
        [aliasKey(mark)]: undefined,
        [KEEP_KEY]: keep,
      });
    });
  },
});
