/** Copies what libvirt knows of a domain's snapshots and checkpoints. Their data is in the disks. */

import { type Element, serialise } from '../../../../../util/xml.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { definitionsIn } from '../snapshots/rewrite.ts';
import { handleOf } from '../xml/definition.ts';
import type { DomainCopyContext } from './contexts.ts';
import { type FileMap, labelled, retarget } from './definition.ts';

const SECURE = 1;
const REDEFINE = 1;
const AS_CURRENT = 2;
const PARENTS_FIRST = { snapshots: 1 << 10, checkpoints: 1 << 1 };

/** A revert puts back the definition that a snapshot holds, so that needs the new paths and the new mark too. */
async function retargetMoment(context: DomainCopyContext, xml: Element, files: FileMap): Promise<string> {
  for (const definition of definitionsIn(xml))
    await retarget(context, labelled(definition, context.source.object), files);
  return serialise(xml);
}

export async function copyHistory(context: DomainCopyContext, domain: DomainHandle, files: FileMap): Promise<void> {
  const { client } = context.source;
  const query = { domain: handleOf(context.source), wanted: 1 };
  const snapshots = await client.call(domains.snapshots, { ...query, flags: PARENTS_FIRST.snapshots });
  const checkpoints = await client.call(domains.checkpoints, { ...query, flags: PARENTS_FIRST.checkpoints });
  if (snapshots.length + checkpoints.length === 0) return;
  await context.step('copy snapshots', async () => {
    for (const snapshot of snapshots) {
      const original = await client.xml(domains.snapshotXml, { snapshot, flags: SECURE });
      const isCurrent = await client.call(domains.isCurrentSnapshot, { snapshot, flags: 0 });
      const xml = await retargetMoment(context, original, files);
      await context.client.call(domains.createSnapshot, { domain, xml, flags: REDEFINE | (isCurrent && AS_CURRENT) });
    }
    for (const checkpoint of checkpoints) {
      const original = await client.xml(domains.checkpointXml, { checkpoint, flags: SECURE });
      const xml = await retargetMoment(context, original, files);
      await context.client.call(domains.createCheckpoint, { domain, xml, flags: REDEFINE });
    }
  });
}
