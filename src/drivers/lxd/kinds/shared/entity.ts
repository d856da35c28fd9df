/** What all objects with a description and a config have in common, and how they are changed. */

import * as z from 'zod';
import type { Tracked } from '../../../../sdk/index.ts';
import { formatMark, type Mark, parseMark } from '../../../../sdk/index.ts';
import { listOf } from '../../../../transport/reply.ts';
import { equal } from '../../../../util/json.ts';
import { retry } from '../../../../util/wait.ts';
import { isBusy } from '../../api/errors.ts';
import type { Route } from '../../api/route.ts';
import { type Config, configReply, MARK_KEY } from './config.ts';
import type { ImportNotes } from './notes.ts';
import type { Host } from './scope.ts';

/** Loose, because a PUT must send back whatever a newer server added. */
export const entitySchema = z.looseObject({
  name: z.string().default(''),
  description: z.string().default(''),
  config: configReply,
  used_by: listOf(z.string()),
  status: z.string().optional(),
  location: z.string().optional(),
});

export type Entity = z.output<typeof entitySchema>;

export function markOf({ config }: { readonly config: Config }): Mark | undefined {
  return parseMark(config[MARK_KEY]);
}

export function withMark(config: Config, mark: Mark): Config {
  return { ...config, [MARK_KEY]: formatMark(mark) };
}

/** Null if the server does not say, as LXD 5.0 does not for volumes. */
export function creationOf({ created_at }: Readonly<Record<string, unknown>>): string | null {
  return typeof created_at === 'string' && !created_at.startsWith('0001-') ? created_at : null;
}

/** Whether its date of creation shows that it is not the recorded object, but one that took its name. */
export function isLater(entity: Entity, { attributes }: Pick<Tracked<unknown>, 'attributes'>): boolean {
  const created = creationOf(entity);
  return created !== null && (attributes.created_at ?? created) !== created;
}

/** Another object can take over a name, so the mark must prove ownership. An imported object has none at first. */
export function isOurs(entity: Entity, object: Tracked<unknown, ImportNotes>): boolean {
  return (markOf(entity)?.token === object.mark.token || object.notes.unmarked === true) && !isLater(entity, object);
}

/** The cluster member that the object is on. */
export function memberOf({ location }: { readonly location?: string }): string | undefined {
  return location && location !== 'none' ? location : undefined;
}

/** Sends a write, and repeats it for as long as the object is busy. */
export function retryWrite(host: Host, method: string, route: Route, body?: unknown) {
  return retry(() => host.client.write(method, route, body, host), isBusy, host);
}

/** Reads an object, changes it and PUTs it back. A PATCH would clear the description, and cannot remove a device. */
export function edit<E>(host: Host, route: Route, schema: z.ZodType<E>, change: (current: E) => E): Promise<void> {
  const attempt = async () => {
    const { value, etag } = await host.client.getTagged(route, schema);
    const changed = change(value);
    if (!equal(changed, value)) await host.client.write('PUT', route, changed, host, etag);
  };
  return retry(attempt, isBusy, host);
}

/** Keeps the current description, unless the manifest sets one or used to. */
export function descriptionFor(
  current: string,
  { description }: { readonly description?: string },
  former: readonly { readonly description?: string }[],
): string {
  return description ?? (former.some((spec) => spec.description !== undefined) ? '' : current);
}

/** An empty description reads as unset, unless the manifest asks for an empty one. */
export function observedDescription({ description }: { readonly description: string }, wanted?: string): string | null {
  return description || (wanted === '' ? '' : null);
}
