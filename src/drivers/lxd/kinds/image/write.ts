/** Creates, changes and deletes images. Resources with equal content share one image, and each is a "holder" of it. */

import * as z from 'zod';
import type {
  CreateContext,
  KeepContext,
  Mark,
  ObjectContext,
  StepContext,
  UpdateContext,
} from '../../../../sdk/index.ts';
import { formatMark } from '../../../../sdk/index.ts';
import { trashLabel } from '../../../../toolkit/trash.ts';
import { parseReply } from '../../../../transport/reply.ts';
import { isDefinite } from '../../../../util/errors.ts';
import type { LxdClient } from '../../api/client.ts';
import { ensure, says, unlessMissing } from '../../api/errors.ts';
import { outlastChanges } from '../../api/operations.ts';
import { compact } from '../shared/config.ts';
import { edit, retryWrite } from '../shared/entity.ts';
import { lockOn, unpackedImagesLock } from '../shared/locks.ts';
import { type Host, projectOf } from '../shared/scope.ts';
import { labelKey } from '../trash/label.ts';
import { capture, dropSnapshot } from './capture.ts';
import { collectionOf, findOurs, idFor, routeTo } from './find.ts';
import {
  aliasKey,
  holderKey,
  holdersOf,
  holdsOn,
  imageSchema,
  isKept,
  KEEP_KEY,
  otherHolders,
  type StoredImage,
  uploaderOf,
  wasThereBefore,
} from './read.ts';
import type { ImageNotes, Spec } from './schema.ts';
import { fingerprintIn, pullSource } from './source.ts';
import { uploadOf } from './upload.ts';

type Context = StepContext<LxdClient, Spec, ImageNotes>;
type ImageCreate = Omit<CreateContext<LxdClient, Spec, ImageNotes>, 'resumed'>;

/** Locks the project's images, so that a holder that leaves can tell whether it is the last. */
function step(context: Context, name: string, work: () => Promise<unknown>): Promise<void> {
  const more = name === 'delete' ? [unpackedImagesLock(context, 'exclusive')] : [];
  return context.step(name, work, [lockOn(context, collectionOf(context, context.object.spec)), ...more]);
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

/** Adds the mark to an image that has just been stored, or that was there already. */
async function takeHold(context: ImageCreate, fingerprint: string): Promise<string> {
  const { client, spec, object } = context;
  const stays = isForeign(await client.get(routeTo(context, spec, fingerprint), imageSchema)) && { [KEEP_KEY]: 'true' };
  await setProperties(context, spec, fingerprint, { [holderKey(object.mark)]: formatMark(object.mark), ...stays });
  return fingerprint;
}

type Content = Promise<{ contentType: string | undefined; body: AsyncIterable<Buffer> }>;

/** The mark is sent as the file name. As a property, it crashes LXD 5.0 if the image has no other properties. */
export async function store(context: ImageCreate, fingerprint: string, open: (filename: string) => Content) {
  const { client, spec, object, signal } = context;
  const filename = formatMark(object.mark);
  const route = routeTo(context, spec, fingerprint);
  await outlastChanges(context, route);
  if (!(await client.find(route, imageSchema))) {
    const { contentType, body } = await open(filename);
    const headers = {
      'content-type': contentType,
      [client.header('filename')]: filename,
      // The server refuses content with another digest.
      [client.header('fingerprint')]: fingerprint,
    };
    await client.send(collectionOf(context, spec), { method: 'POST', headers, body, signal }, context);
  }
  return takeHold(context, fingerprint);
}

/** If the server already has the image, it skips the download but still adds the properties. */
async function pull(context: ImageCreate): Promise<string> {
  const { client, spec, object } = context;
  const route = collectionOf(context, spec);
  if (!object.notes.foreign) {
    const all = await client.list(route, imageSchema);
    await context.note({ foreign: all.filter(isForeign).map(({ fingerprint }) => fingerprint.slice(0, 12)) });
  }
  const source = { ...pullSource(client, spec.remote ?? ''), image_type: spec.type };
  const properties = { [holderKey(object.mark)]: formatMark(object.mark) };
  const isHeld = (image: StoredImage) => holderKey(object.mark) in image.properties;
  const result = await retryWrite(context, 'POST', route, { source, properties }).catch(async (error: unknown) => {
    // Incus adds the properties, then tries to create the aliases that the image already has, and fails.
    const held = says(error, /Alias already exists/) && (await client.list(route, imageSchema)).find(isHeld);
    if (!held) throw error;
    return held;
  });
  return parseReply(z.object({ fingerprint: z.string() }), result, 'the server').fingerprint;
}

/** The name of the step that brings the image, and its work, which returns the fingerprint. */
type Way = [step: string, obtain: () => Promise<string>];

async function wayToObtain(context: ImageCreate): Promise<Way> {
  const { client, spec } = context;
  if (spec.remote !== undefined) return ['pull', () => pull(context)];
  if (spec.from_machine) {
    const publishSnapshot = await capture(context, spec.from_machine);
    return ['capture', async () => takeHold(context, await publishSnapshot())];
  }
  const { fingerprint, contentType, body } = await uploadOf(spec, client, context);
  return ['upload', () => store(context, fingerprint, async (filename) => ({ contentType, body: body(filename) }))];
}

async function aliasTarget(host: Host, spec: Spec, name: string): Promise<string | undefined> {
  return (await host.client.find(routeTo(host, spec, 'aliases', name), z.object({ target: z.string() })))?.target;
}

function addAlias(context: Context, name: string, target: string): Promise<void> {
  const { spec, mark } = context.object;
  const isOurs = async () => (await aliasTarget(context, spec, name)) === target;
  return step(context, 'alias', async () => {
    await setProperties(context, spec, target, { [aliasKey(mark)]: name });
    const now = await aliasTarget(context, spec, name);
    const image =
      now && now !== target ? await context.client.find(routeTo(context, spec, now), imageSchema) : undefined;
    // The plan lets no two resources declare one alias, so a holder in this state is on its way out.
    const isLeaving = (other: Mark) => other.state === mark.state && image?.properties[aliasKey(other)] === name;
    if (image && holdersOf(image).some(isLeaving))
      await retryWrite(context, 'PUT', routeTo(context, spec, 'aliases', name), { target });
    else await ensure(retryWrite(context, 'POST', routeTo(context, spec, 'aliases'), { name, target }), isOurs);
  });
}

/** With `unlessShared`, the alias stays if another holder of the image declares it too. */
async function removeAlias(context: Context, name: string | undefined, target: string, unlessShared = false) {
  const { spec, mark } = context.object;
  if (name === undefined) return;
  const isOurs = async () => {
    if ((await aliasTarget(context, spec, name)) !== target) return false;
    const image = unlessShared && (await context.client.find(routeTo(context, spec, target), imageSchema));
    return !image || !otherHolders(image, mark).some((other) => image.properties[aliasKey(other)] === name);
  };
  if (!(await isOurs())) return;
  await step(context, 'remove alias', async () => {
    // Another resource may have taken the alias over while this step waited for the lock.
    if (await isOurs()) await unlessMissing(retryWrite(context, 'DELETE', routeTo(context, spec, 'aliases', name)));
  });
}

function hold(context: Context, fingerprint: string, more: Record<string, string | undefined> = {}): Promise<void> {
  const { spec, mark } = context.object;
  const properties = { ...more, [holderKey(mark)]: formatMark(mark), [aliasKey(mark)]: spec.name };
  return step(context, 'mark', () => setProperties(context, spec, fingerprint, properties));
}

function publish(context: Context, fingerprint: string, on: boolean): Promise<void> {
  const route = routeTo(context, context.object.spec, fingerprint);
  return step(context, 'set public', () => edit(context, route, imageSchema, (now) => ({ ...now, public: on })));
}

export async function create(context: ImageCreate, way?: Way): Promise<void> {
  const { spec, object } = context;
  if (object.id !== undefined) await hold(context, fingerprintIn(object.id) ?? '');
  else {
    const [name, obtain] = way ?? (await wayToObtain(context));
    const make = async () => idFor(context, projectOf(context, spec), await obtain(), object.mark);
    await context.make(name, make, [lockOn(context, collectionOf(context, spec))]).catch(async (error: unknown) => {
      if (isDefinite(error)) await dropSnapshot(context);
      throw error;
    });
  }
  await dropSnapshot(context);
  const fingerprint = fingerprintIn(context.object.id ?? '') ?? '';
  if (wasThereBefore(context.object, fingerprint))
    await step(context, 'keep', () => setProperties(context, spec, fingerprint, { [KEEP_KEY]: 'true' }));
  if (spec.name !== undefined) await addAlias(context, spec.name, fingerprint);
  if (spec.public !== undefined) await publish(context, fingerprint, spec.public);
}

export async function update(context: UpdateContext<LxdClient, Spec, ImageNotes>): Promise<void> {
  const { spec, formerSpecs } = context;
  const fingerprint = fingerprintIn(context.id) ?? '';
  for (const { name } of formerSpecs) if (name !== spec.name) await removeAlias(context, name, fingerprint);
  if (spec.name !== undefined && context.changed('name')) await addAlias(context, spec.name, fingerprint);
  if (context.changed('public')) await publish(context, fingerprint, spec.public ?? false);
}

export async function rewriteMark(context: ObjectContext<LxdClient, Spec, ImageNotes>): Promise<void> {
  const { id, object, spec } = context;
  const found = object.notes.unmarked ? await findOurs(context, object) : undefined;
  // The id of an import names the holder that it takes over, which then finds our mark in place of its own.
  const isTakenOver = (other: Mark) => id === idFor(context, projectOf(context, spec), found?.fingerprint ?? '', other);
  const taken = (found ? holdsOn(found) : []).filter(([, other]) => isTakenOver(other));
  const more = taken.flatMap(([key, other]) => [
    [key, formatMark(object.mark)],
    [aliasKey(other), undefined],
  ]);
  await hold(context, fingerprintIn(id) ?? '', Object.fromEntries(more));
  if (object.notes.unmarked) await context.note({ unmarked: false });
}

export async function releaseAlias(context: ObjectContext<LxdClient, Spec, ImageNotes>): Promise<void> {
  await removeAlias(context, context.spec.name, fingerprintIn(context.id) ?? '');
}

/** Another state may have imported the image by its fingerprint, with the same alias. A kept holder has none. */
async function giveUpAlias(context: Context, { properties, fingerprint }: StoredImage): Promise<void> {
  const { spec, mark } = context.object;
  if (!(labelKey(mark) in properties))
    await removeAlias(context, properties[aliasKey(mark)] ?? spec.name, fingerprint, true);
}

/** Holders that are in the trash are no reason for an image to stay public. */
async function unpublishUnlessShared(context: Context, found: StoredImage): Promise<void> {
  const { object } = context;
  const isShared =
    isKept(found, object) || otherHolders(found, object.mark).some((other) => !(labelKey(other) in found.properties));
  if (object.spec.public && !isShared) await publish(context, found.fingerprint, false);
}

/** It goes on holding the image, but gives up its alias. */
export async function keep(context: KeepContext<LxdClient, Spec, ImageNotes>): Promise<void> {
  const { object, spec, until } = context;
  const { mark } = object;
  const found = await findOurs(context, object);
  if (!found) return;
  const { fingerprint } = found;
  await giveUpAlias(context, found);
  await unpublishUnlessShared(context, found);
  const label = { [labelKey(mark)]: trashLabel(spec.name ?? '', until), [aliasKey(mark)]: undefined };
  await step(context, 'label', () => setProperties(context, spec, fingerprint, label));
}

export async function restore(context: ObjectContext<LxdClient, Spec, ImageNotes>): Promise<void> {
  const { id, object, spec } = context;
  const fingerprint = fingerprintIn(id) ?? '';
  await step(context, 'unlabel', () =>
    setProperties(context, spec, fingerprint, { [labelKey(object.mark)]: undefined }),
  );
  // An update would not claim an alias that another holder of the image has, and is about to give up.
  if (spec.name !== undefined) await addAlias(context, spec.name, fingerprint);
}

export async function letGo(context: Context): Promise<void> {
  const { object } = context;
  const { spec, mark } = object;
  const found = await findOurs(context, object);
  await dropSnapshot(context);
  if (!found) return;
  const route = routeTo(context, spec, found.fingerprint);
  const current = async () => {
    await outlastChanges(context, route);
    return context.client.find(route, imageSchema);
  };

  await giveUpAlias(context, found);
  if (otherHolders(found, mark).length > 0) await unpublishUnlessShared(context, found);
  await step(context, 'delete', async () => {
    const now = await current();
    if (!now) return;
    const others = otherHolders(now, mark);
    const kept = isKept(now, object);
    if (others.length === 0 && !kept)
      return ensure(retryWrite(context, 'DELETE', route), async () => !(await current()));

    await setProperties(context, spec, now.fingerprint, {
      ...Object.fromEntries(
        holdsOn(now).flatMap(([key, { token }]) => (token === mark.token ? [[key, undefined]] : [])),
      ),
      [labelKey(mark)]: undefined,
      [aliasKey(mark)]: undefined,
      [KEEP_KEY]: kept && others.length > 0 ? 'true' : undefined,
    });
  });
}
