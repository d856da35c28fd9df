/** Tells whether two hosts see one and the same file. */
import { type AssessMoveContext, known, referenceTo } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { equal } from '../../../../../util/json.ts';
import { attributeAt, textAt } from '../../../../../util/xml.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { type PoolHandle, pools, volumes } from '../../../api/rpc/procedures.ts';
import { readPool } from '../../pool/operations.ts';
import type { Host } from '../../shared/lookup.ts';
import type { VolumeNotes } from '../contexts.ts';
import type { StorageSpec } from '../fields.ts';
import type { VolumeFacts } from '../find.ts';
import { findOnTarget } from './source.ts';

/** The server, the export and the name of a file in a pool that mounts one. */
async function exportOf(host: Host, { handle }: VolumeFacts) {
  const xml = await readPool(host, await host.client.call(pools.byName, handle.pool));
  return xml.attributes.type === 'netfs'
    ? [attributeAt(xml, 'source/host', 'name'), attributeAt(xml, 'source/dir', 'path'), handle.name]
    : undefined;
}

/** No copy can be given the change time of its original. */
async function changeTimeOf({ client }: Host, { handle }: VolumeFacts): Promise<number> {
  return Number(textAt(await client.xml(volumes.xml, { volume: handle, flags: 0 }), 'target/timestamps/ctime'));
}

export async function isSameFile(source: Host, here: VolumeFacts, target: Host, there: VolumeFacts): Promise<boolean> {
  // The key of a device is its UUID or serial number, if it has one.
  if (here.block) return here.key === there.key && !here.key.startsWith('/');
  const exported = await exportOf(source, here);
  if (exported && equal(exported, await exportOf(target, there))) return true;
  // A guest may be writing to it, so look until it holds still.
  for (let attempt = 0; attempt < 20; attempt++)
    if ((await changeTimeOf(source, here)) === (await changeTimeOf(target, there))) return true;
  return false;
}

/** On shared storage, the copy of a named volume would be its own source. `pool` is undefined if the plan makes it. */
export async function refuseCopyOntoItself(
  context: AssessMoveContext<LibvirtClient, StorageSpec, VolumeNotes>,
  file: VolumeFacts,
  pool: PoolHandle | undefined,
): Promise<void> {
  const { source, spec } = context;
  const { name } = file.handle;
  if (context.sameHost || spec.name !== name) return;
  const planned = context.plannedAt(known(known(spec.pool)?.address) ?? '');
  const there = pool && (await findOnTarget(context, referenceTo(name), referenceTo(pool.name)));
  const isItself =
    planned?.type === 'netfs'
      ? equal([planned.server, planned.export, name], await exportOf(source, file))
      : there && (await isSameFile(source, file, context, there));
  if (isItself)
    throw new UserError(
      `both hosts share the storage of ${file.path}, so its copy would be that very file`,
      `Give the copy another name or pool. Or leave the file where it is: run "vmctl state rm '${source.object.mark.address}'", ` +
        'take it out of the manifest, and refer to it by name, in a pool that is active on both hosts.',
    );
}
