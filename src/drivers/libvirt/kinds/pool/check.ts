/** Checks a planned pool against the host. */

import type { CheckContext } from '../../../../sdk/index.ts';
import { hasUnknown } from '../../../../sdk/index.ts';
import { textAt } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { pools } from '../../api/rpc/procedures.ts';
import { findByUuid, listing } from '../shared/lookup.ts';
import { volumeWithFile } from '../shared/recorded.ts';
import { domainsUsing } from '../shared/usage.ts';
import { ACTIVE_POOLS, readVolume, volumesIn } from '../volume/find.ts';
import { folderOf, NoDefaultFolder } from './folder.ts';
import { foreignVolumesIn } from './foreign.ts';
import { isActive, readPool } from './operations.ts';
import type { PoolSpec } from './schema.ts';

type Context = CheckContext<LibvirtClient, PoolSpec>;

async function checkUnused(context: Context): Promise<void> {
  const { object, leaving } = context;
  const pool = object?.id && (await listing(context, pools, ACTIVE_POOLS)).byUuid.get(object.id);
  if (!pool) return;
  const foreign = await foreignVolumesIn(context, pool);
  // A disk of somebody's domain is reported first, so that nobody is told to delete it. It may be a retained volume.
  for (const handle of (await volumesIn(context, pool)).values()) {
    const isLeaving = leaving.has(volumeWithFile(context, handle.key)?.id ?? handle.key);
    const facts = isLeaving ? undefined : await readVolume(context, handle);
    const user =
      facts &&
      (await domainsUsing(context, facts)).find(({ domain }) => !context.tracks('libvirt.domain', domain.uuid));
    if (!user) continue;
    return context.refuse({
      path: [],
      message: `the pool "${pool.name}" holds ${handle.name}, which the domain "${user.domain.name}" uses`,
      remedy: 'Remove what uses it, or keep the pool with "lifecycle: { retain: true }".',
    });
  }
  if (foreign) context.refuse({ path: [], ...foreign });
}

async function checkPathIsFree(context: Context): Promise<void> {
  const { spec, leaving } = context;
  if (hasUnknown([spec.name, spec.path])) return;
  const path = await folderOf(context, spec as PoolSpec).catch((error: unknown) => {
    if (!(error instanceof NoDefaultFolder)) throw error;
    context.refuse({ path: [], message: error.message, remedy: error.remedy });
  });
  if (!path) return;
  for (const other of (await listing(context, pools)).all) {
    if (other.name === spec.name || leaving.has(other.uuid)) continue;
    if (textAt(await unlessMissing(readPool(context, other)), 'target/path') !== path) continue;
    const remedy = `Choose another path, or use that pool by writing "pool: ${other.name}".`;
    context.refuse({ path: ['path'], message: `the pool "${other.name}" is already at ${path}`, remedy });
  }
}

async function checkEmpty(context: Context): Promise<void> {
  const handle = context.object?.id && (await findByUuid(context, pools, context.object.id));
  if (!handle || !(await isActive(context, handle))) return;
  const held = await context.client.call(pools.volumes, { pool: handle, wanted: 1, flags: 0 });
  if (held.length === 0 || !context.object?.done.includes('start')) return;
  const names = held.slice(0, 5).map(({ name }) => name);
  context.refuse({
    path: [],
    message: `the pool would be replaced, but it holds volumes: ${names.join(', ')}`,
    remedy:
      'Undo the change, or run "vmctl untaint" if it was tainted. Or declare a second pool: a volume whose "pool" ' +
      'changes moves there with "lifecycle: { keep_data: true }", and loses its data without.',
  });
}

export async function check(context: Context): Promise<void> {
  if (context.action === 'delete') return context.keeps ? undefined : checkUnused(context);
  if (context.action !== 'update') await checkPathIsFree(context);
  if (context.action === 'replace') await checkEmpty(context);
}
