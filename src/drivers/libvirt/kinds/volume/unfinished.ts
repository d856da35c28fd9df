/**
 * Tells a volume that is still being filled from one that was finished and may since have been used. The state cannot
 * tell, because an older one may have been restored. So while a volume is filled, a flag volume stands beside it.
 */

import { shortToken } from '../../../../sdk/index.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { CODE, hasCode, unlessMissing } from '../../api/rpc/errors.ts';
import { type PoolHandle, type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';
import { isLogical } from '../pool/operations.ts';
import type { Host } from '../shared/lookup.ts';
import { deleteFile } from './bytes.ts';
import type { TrackedVolume, VolumeStepContext } from './contexts.ts';
import { definition } from './definition.ts';
import type { VolumeFacts } from './find.ts';

const FLAG_BYTES = 512;

export const flagName = ({ mark }: Pick<TrackedVolume, 'mark'>) => `vmctl-unfinished-${shortToken(mark.token)}`;

export function wasFilled({ done }: TrackedVolume): boolean {
  return done.includes('upload') || done.includes('copy');
}

export async function findFlag(host: Host, object: TrackedVolume, pool: PoolHandle): Promise<VolumeHandle | undefined> {
  if (wasFilled(object)) return undefined;
  return unlessMissing(host.client.call(volumes.byName, { pool, name: flagName(object) }));
}

export async function createFlag(context: VolumeStepContext, pool: PoolHandle): Promise<void> {
  const shape = { bytes: FLAG_BYTES, format: 'raw', block: await isLogical(context, pool) };
  const creating = context.client.call(volumes.create, {
    pool,
    xml: definition(flagName(context.object), shape),
    flags: 0,
  });
  await tolerating((error) => hasCode(error, CODE.volumeExists), creating);
  // Only now: with the note and no flag, a volume that is already there would pass for a finished one.
  if (!context.object.notes.flagged) await context.note({ flagged: true });
}

export async function removeFlag(context: VolumeStepContext, pool: PoolHandle): Promise<void> {
  await deleteFile(context, await findFlag(context, context.object, pool));
}

/** A volume that never had a flag, such as a seed or one that release 0.1.0 began, is judged by its length. */
export async function isFinished(
  context: VolumeStepContext,
  pool: PoolHandle,
  { block, fileBytes }: VolumeFacts,
  leastBytes: number,
): Promise<boolean> {
  const { object } = context;
  if (await findFlag(context, object, pool)) return false;
  return object.notes.flagged ? block || fileBytes > 0 : !block && fileBytes >= leastBytes;
}
