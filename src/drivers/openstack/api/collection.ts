/** Reading and writing the REST collections that all four services are made of. */

import * as z from 'zod';
import type { HostContext, Mark } from '../../../sdk/index.ts';
import { fromSharedList } from '../../../toolkit/matching.ts';
import { listOf, parseJsonReply, parseReply } from '../../../transport/reply.ts';
import { joinPath } from '../../../transport/url.ts';
import { HostError } from '../../../util/errors.ts';
import { groupBy } from '../../../util/json.ts';
import { isUuidLike } from '../../../util/uuid.ts';
import type { OpenStackClient, Query } from './client.ts';
import { hasStatus, unless } from './errors.ts';
import type { Service } from './keystone.ts';

export type Host = HostContext<OpenStackClient>;

export interface Item {
  readonly id: string;
  readonly name: string;
}

export interface Collection<T extends Item> {
  /** Such as "security group". */
  readonly what: string;
  readonly service: Service;
  readonly path: string;
  /** The JSON key that wraps one item. Glance has none. */
  readonly one?: string;
  /** The JSON key that wraps a page of items. */
  readonly many: string;
  readonly item: z.ZodType<T>;
  /** Full items are listed at `PATH/detail`. */
  readonly detailed?: true;
  /** Lists are limited to the project. An administrator would otherwise get the whole cloud's. */
  readonly ownOnly?: true;
  /** As in `Call`, for the create call. */
  readonly newestNova?: number;
  /** The only fields that list calls ask for. */
  readonly fields?: readonly string[];
  /** A filter for the project's own items, where a cloud has many others. Those are fetched one by one. */
  ownFilter?(projectId: string): Query;
  /** A filter that the service applies. Without one, everything is listed and filtered here. */
  byName?(name: string): Query;
  /** A filter for the items whose mark has this token. */
  byToken?(token: string): Query;
  /** Absent if the items cannot carry a mark. */
  markOf?(item: T): Mark | undefined;
  /** The text that says that it is in the trash, for items that can be kept. */
  labelOf?(item: T): string | undefined;
  /** It is vmctl's own copy of something, so a search finds it only by its name or id. */
  isInternal?(item: T): boolean;
  /** For a service that goes on deleting after it has answered. */
  isBeingDeleted?(item: T): boolean;
}

/** A string that a service may omit or set to null. Either becomes the empty string. */
export const text = z
  .string()
  .nullish()
  .transform((value) => value ?? '');

const anyObject = z.record(z.string(), z.unknown());
const links = listOf(z.object({ rel: z.string(), href: z.string() }));

export function pathOf(collection: Collection<Item>, ...parts: string[]): string {
  return joinPath([collection.path, ...parts]);
}

function parseItem<T extends Item>({ client }: Host, collection: Collection<T>, reply: unknown): T {
  const item = parseReply(collection.item, reply, collection.service);
  client.names.set(`${collection.path} ${item.id}`, item.name);
  return item;
}

function unwrap<T extends Item>(host: Host, collection: Collection<T>, body: Buffer): T {
  const reply = parseJsonReply(anyObject, body, collection.service);
  return parseItem(host, collection, collection.one ? reply[collection.one] : reply);
}

export async function list<T extends Item>(host: Host, collection: Collection<T>, filter: Query = {}): Promise<T[]> {
  const { service, many, detailed, ownOnly, fields } = collection;
  const path = detailed ? pathOf(collection, 'detail') : collection.path;
  const items = new Map<string, T>();
  let query: Query = { project_id: ownOnly && host.client.projectId, limit: collection.ownFilter && '1000', ...filter };
  for (;;) {
    const page = await host.client.read(service, path, anyObject, { ...query, fields });
    const before = items.size;
    for (const reply of parseReply(z.array(z.unknown()), page[many], service)) {
      const item = parseItem(host, collection, reply);
      items.set(item.id, item);
    }
    const next = parseReply(links, page[`${many}_links`], service).find(({ rel }) => rel === 'next')?.href ?? page.next;
    if (typeof next !== 'string' || items.size === before) return [...items.values()];
    // Use only the link's query: behind a load balancer, the link may name a host that must not get our token.
    query = { ...query, ...Object.fromEntries(new URLSearchParams(next.replace(/^[^?]*/, ''))) };
  }
}

/** Lists every item. In a bulk read, all callers share one call. */
export function listAll<T extends Item>(host: Host, collection: Collection<T>): Promise<T[]> {
  return host.once(`list ${collection.path}`, () => list(host, collection));
}

/** Lists the items that have this value in a field by which the service can filter. A bulk read shares the whole list. */
export async function listWhere<T extends Item>(
  host: Host,
  collection: Collection<T>,
  field: keyof T & string,
  value: string,
): Promise<T[]> {
  if (!host.bulk) return list(host, collection, { [field]: value });
  const index = async () => groupBy(await listAll(host, collection), (item) => item[field] as unknown);
  return (await host.once(`${collection.path} by ${field}`, index)).get(value) ?? [];
}

/** Always asks the service. Undefined is a definite "not found". */
export async function fetch<T extends Item>(host: Host, collection: Collection<T>, id: string): Promise<T | undefined> {
  try {
    return unwrap(host, collection, await host.client.call(collection.service, 'GET', pathOf(collection, id)));
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
    // A misrouted load balancer also answers 404. It does so for the list too, which then throws.
    await host.client.call(collection.service, 'GET', collection.path, { query: { limit: '1' } });
    return undefined;
  }
}

/** Uses the shared list in a bulk read. An item that is not in it is fetched, because a list can miss items. */
export async function get<T extends Item>(host: Host, collection: Collection<T>, id: string): Promise<T | undefined> {
  const { path, ownFilter } = collection;
  const shared = () =>
    ownFilter ? list(host, collection, ownFilter(host.client.projectId)) : listAll(host, collection);
  const inList = await fromSharedList(host, path, shared, id);
  return inList ?? host.once(`get ${collection.path} ${id}`, () => fetch(host, collection, id));
}

/** Fetches an object that a step is working on. Throws if it is gone. */
export async function fetchExisting<T extends Item>(host: Host, collection: Collection<T>, id: string): Promise<T> {
  const item = await fetch(host, collection, id);
  if (item) return item;
  throw new HostError(`the ${collection.what} ${id} has gone`, 'refused', 'Apply again to see a new plan.');
}

/** Returns the item with this id, or else all items with this name. */
export async function findByNameOrId<T extends Item>(
  host: Host,
  collection: Collection<T>,
  nameOrId: string,
): Promise<T[]> {
  const byId = isUuidLike(nameOrId) && (await get(host, collection, nameOrId));
  if (byId) return [byId];
  const filter = host.bulk && !collection.ownFilter ? undefined : collection.byName?.(nameOrId);
  const all = await (filter
    ? host.once(`named ${collection.path} ${nameOrId}`, () => list(host, collection, filter))
    : listAll(host, collection));
  const named = all.filter(({ name }) => name === nameOrId);
  return named.length > 0 ? named : all.filter(({ id }) => id === nameOrId);
}

/** Returns the new object's id. `siblings` are further top-level keys of the request. */
export async function post(
  host: Host,
  collection: Collection<Item>,
  fields: object,
  siblings?: object,
): Promise<string> {
  const { service, path, one, item, newestNova } = collection;
  const json = one ? { [one]: fields, ...siblings } : fields;
  const body = await host.client.call(service, 'POST', path, { json, newestNova });
  // Nova answers with little more than the id.
  const brief = z.union([item, z.object({ id: z.string(), name: text })]);
  return unwrap(host, { ...collection, item: brief }, body).id;
}

export async function put(host: Host, collection: Collection<Item>, id: string, fields: object): Promise<void> {
  host.client.names.delete(`${collection.path} ${id}`);
  await host.client.call(collection.service, 'PUT', pathOf(collection, id), {
    json: { [collection.one ?? '']: fields },
  });
}

export async function remove(host: Host, collection: Collection<Item>, id: string): Promise<void> {
  await unless([404], host.client.call(collection.service, 'DELETE', pathOf(collection, id)));
}
