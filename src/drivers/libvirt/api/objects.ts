/** What domains, networks and pools have in common: a name, a UUID of our choosing, and perhaps a mark. */

import type { HostContext, Mark } from '../../../sdk/index.ts';
import { nameOf, type Reference, textLike } from '../../../sdk/index.ts';
import { UserError } from '../../../util/errors.ts';
import { suggest } from '../../../util/suggest.ts';
import { isUuid } from '../../../util/uuid.ts';
import { type Element, element, find, setChildren } from '../../../util/xml.ts';
import type { LibvirtClient } from './client.ts';
import { unlessMissing } from './rpc/errors.ts';
import type { Procedure } from './rpc/procedures.ts';

export type Host = HostContext<LibvirtClient>;

export const objectName = textLike(/^[^/\p{Cc}]+$/u, 'A name cannot be empty, or hold a slash or a control character.');

export const hostPath = textLike(/^\/[^\p{Cc}]*$/u, 'Write an absolute path on the host.');

interface Handle {
  readonly name: string;
  readonly uuid: string;
}

export interface Family<H extends Handle> {
  readonly list: Procedure<{ wanted: number; flags: number }, H[]>;
  readonly byUuid: Procedure<string, H>;
  readonly byName: Procedure<string, H>;
}

/** By UUID and by name. */
export function listing<H extends Handle>(host: Host, family: Family<H>, flags = 0) {
  return host.once(`list ${family.list.number} ${flags}`, async () => {
    const all = await host.client.call(family.list, { wanted: 1, flags });
    return {
      all,
      byUuid: new Map(all.map((item) => [item.uuid, item])),
      byName: new Map(all.map((item) => [item.name, item])),
    };
  });
}

export async function findByUuid<H extends Handle>(
  host: Host,
  family: Family<H>,
  uuid: string,
): Promise<H | undefined> {
  return host.bulk
    ? (await listing(host, family)).byUuid.get(uuid)
    : unlessMissing(host.client.call(family.byUuid, uuid));
}

export async function findByNameOrUuid<H extends Handle>(
  host: Host,
  family: Family<H>,
  text: string,
): Promise<H | undefined> {
  const named = host.bulk
    ? (await listing(host, family)).byName.get(text)
    : await unlessMissing(host.client.call(family.byName, text));
  return named ?? (isUuid(text) ? findByUuid(host, family, text.toLowerCase()) : undefined);
}

/** For a kind's `search`. */
export async function searchFamily<H extends Handle, T>(
  host: Host,
  family: Family<H>,
  text: string | undefined,
  read: (handle: H) => Promise<T | undefined>,
): Promise<T[]> {
  const handles = text === undefined ? (await listing(host, family)).all : [await findByNameOrUuid(host, family, text)];
  const found = await Promise.all(handles.map((handle) => handle && read(handle)));
  return found.filter((item) => item !== undefined);
}

/** A stock host has no pool at all. One that vmctl made unasked would be in no plan, and nobody's to destroy. */
function offerDefaultPool(others: readonly string[]): string {
  const choice = others.length > 0 ? `Give "pool" one of the host's (${others.slice(0, 5).join(', ')}), or add` : 'Add';
  return `${choice} this to resources to have it made: "default: { kind: libvirt.pool, name: default }".`;
}

/** The object that a reference field means. It must exist. */
export async function follow<H extends Handle>(
  host: Host,
  family: Family<H>,
  what: string,
  reference: Reference,
): Promise<H> {
  const name = nameOf(reference);
  const found = await findByNameOrUuid(host, family, name);
  if (found) return found;
  const others = [...(await listing(host, family)).byName.keys()].sort();
  const remedy =
    what === 'pool' && name === 'default'
      ? offerDefaultPool(others)
      : `${suggest(name, others)} To have it made, declare it under resources.`;
  throw new UserError(`the host has no ${what} "${name}"`, remedy);
}

const MARK_NAMESPACE = 'urn:vmctl:mark:1';

/** Gives the mark's element, whose children are kept. */
export function writeMark(definition: Element, { state, address, token }: Mark): Element {
  const metadata = find(definition, 'metadata') ?? element('metadata');
  const attributes = { 'xmlns:vmctl': MARK_NAMESPACE, state, address, token };
  const mark = element('vmctl:mark', attributes, find(metadata, 'vmctl:mark')?.children);
  setChildren(metadata, 'vmctl:mark', [mark]);
  setChildren(definition, 'metadata', [metadata]);
  return mark;
}

export function markIn(definition: Element): Mark | undefined {
  const { state, address, token } = find(definition, 'metadata/vmctl:mark')?.attributes ?? {};
  return state && address && token ? { state, address, token } : undefined;
}
