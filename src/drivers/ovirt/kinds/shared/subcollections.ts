/**
 * Reads the disks, NICs and other subcollections of a VM or template. A refresh gets those of a whole state in one
 * call.
 */

import { fromSharedList } from '../../../../toolkit/matching.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { find } from '../../../../util/xml.ts';
import { byId, type Host } from '../../api/calls.ts';
import { type Entity, entitiesIn } from '../../api/entity.ts';
import { Fault } from '../../api/faults.ts';
import { markOn } from './marks.ts';

/** The path of each subcollection, by the name of its XML element. */
const SUBCOLLECTIONS = {
  disk_attachments: 'diskattachments?follow=disk',
  nics: 'nics',
  reported_devices: 'reporteddevices',
  tags: 'tags',
  cdroms: 'cdroms',
};

const FOLLOWED = {
  vms: 'follow=disk_attachments.disk,nics,reported_devices,tags,cdroms',
  templates: 'follow=disk_attachments.disk',
};

type Owners = keyof typeof FOLLOWED;

/**
 * Returns the object from a list with `query`, which a bulk read shares. That list is costly, so it is narrowed to the
 * marks of one state. If the object has no mark, or the engine refuses the query, this returns undefined, and the
 * caller must read the object itself.
 */
export async function listedWith(host: Host, owners: Owners, id: string, query: string): Promise<Entity | undefined> {
  const owner = host.bulk ? await byId(host, `/${owners}`, id) : undefined;
  const state = owner && markOn(owner, 'comment')?.state;
  if (!state) return undefined;
  const path = `/${owners}?search=${encodeURIComponent(`comment=*${state}*`)}&${query}`;
  const list = async () => (await tolerating((error) => error instanceof Fault, host.client.list(path))) ?? [];
  return fromSharedList(host, path, list, id);
}

export async function subcollectionOf(
  host: Host,
  owners: Owners,
  id: string,
  name: keyof typeof SUBCOLLECTIONS,
): Promise<Entity[]> {
  const inline = find((await listedWith(host, owners, id, FOLLOWED[owners]))?.xml, name);
  return inline ? entitiesIn(inline) : host.client.list(`/${owners}/${id}/${SUBCOLLECTIONS[name]}`);
}
