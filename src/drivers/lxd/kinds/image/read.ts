import * as z from 'zod';
import { type Mark, parseMark } from '../../../../sdk/index.ts';
import { listOf } from '../../../../transport/reply.ts';
import { configReply, MARK_KEY } from '../shared/config.ts';
import { type Host, listed } from '../shared/scope.ts';
import type { TrackedImage } from './schema.ts';

export const imageSchema = z.looseObject({
  fingerprint: z.string(),
  type: z.enum(['container', 'virtual-machine']).default('container'),
  aliases: listOf(z.object({ name: z.string() })),
  properties: configReply,
  filename: z.string().default(''),
  public: z.boolean().default(false),
  cached: z.boolean().default(false),
  size: z.number().default(0),
});

export type StoredImage = z.output<typeof imageSchema>;

export function imagesIn(host: Host, project: string): Promise<StoredImage[]> {
  return listed(host, { path: ['images'], project }, imageSchema);
}

const HOLDER_PREFIX = `${MARK_KEY}.holder.`;

/** A project stores equal content once, so each resource that declares it adds its mark under its own key. */
export function holderKey({ token }: Mark): string {
  return HOLDER_PREFIX + token;
}

/** The marks by their keys. A resource that has taken another's place has its mark under that one's key as well. */
export function holdsOn({ properties }: StoredImage): [key: string, mark: Mark][] {
  return Object.entries(properties).flatMap(([key, value]): [string, Mark][] => {
    const mark = key.startsWith(HOLDER_PREFIX) ? parseMark(value) : undefined;
    return mark ? [[key, mark]] : [];
  });
}

export function holdersOf(image: StoredImage): Mark[] {
  return holdsOn(image).flatMap(([key, mark]) => (key === holderKey(mark) ? mark : []));
}

/** The property that names this holder's alias. */
export function aliasKey({ token }: Mark): string {
  return `${MARK_KEY}.alias.${token}`;
}

/** The mark in the file name. The upload sets it, so it is there before any property. */
export function uploaderOf({ filename }: StoredImage): Mark | undefined {
  return parseMark(filename);
}

/** Set on an image that existed before any resource held it. Such an image is kept when its last holder goes. */
export const KEEP_KEY = `${MARK_KEY}.keep`;

export function wasThereBefore({ notes }: TrackedImage, fingerprint: string): boolean {
  return notes.foreign?.includes(fingerprint.slice(0, 12)) ?? false;
}

export function isKept(image: StoredImage, object: TrackedImage): boolean {
  return KEEP_KEY in image.properties || wasThereBefore(object, image.fingerprint);
}

export function otherHolders(image: StoredImage, mark: Mark): Mark[] {
  return holdersOf(image).filter(({ token }) => token !== mark.token);
}
