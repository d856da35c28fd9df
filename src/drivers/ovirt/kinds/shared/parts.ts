/** What hangs below a VM or template. A refresh gets it for all the objects of a state in one call. */

import { fromSharedList } from '../../../../toolkit/matching.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { find } from '../../../../util/xml.ts';
import { byId, type Host } from '../../api/calls.ts';
import { type Entity, entitiesIn } from '../../api/entity.ts';
import { Fault } from '../../api/faults.ts';
import { markOn } from './marks.ts';

/** By the name of its element: where it is read on its own. */
const PARTS = {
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
 * The object as a list shows it with `query`. That list is costly, so it is narrowed to the marks of one state. It is
 * only a short cut: undefined means "ask for it", whether it has no mark or the engine did not take the query.
 */
export async function listedWith(host: Host, owners: Owners, id: string, query: string): Promise<Entity | undefined> {
  const owner = host.bulk ? await byId(host, `/${owners}`, id) : undefined;
  const state = owner && markOn(owner, 'comment')?.state;
  if (!state) return undefined;
  const path = `/${owners}?search=${encodeURIComponent(`comment=*${state}*`)}&${query}`;
  const list = async () => (await tolerating((error) => error instanceof Fault, host.client.list(path))) ?? [];
  return fromSharedList(host, path, list, id);
}

export async function partsOf(host: Host, owners: Owners, id: string, part: keyof typeof PARTS): Promise<Entity[]> {
  const inline = find((await listedWith(host, owners, id, FOLLOWED[owners]))?.xml, part);
  return inline ? entitiesIn(inline) : host.client.list(`/${owners}/${id}/${PARTS[part]}`);
}
