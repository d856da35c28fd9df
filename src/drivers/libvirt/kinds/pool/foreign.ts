/** Other projects may keep their disks in this project's pool, especially if it is called "default". */

import { shortList } from '../../../../toolkit/checks.ts';
import type { PoolHandle } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';
import { volumeWithFile } from '../shared/recorded.ts';
import { findContents } from '../volume/chain/contents.ts';
import type { TrackedVolume } from '../volume/contexts.ts';
import { listVolumes, readVolume } from '../volume/find.ts';
import { scratchFiles } from '../volume/move/flatten.ts';
import { sidecarName } from '../volume/trash/names.ts';
import { flagName } from '../volume/unfinished.ts';
import { refreshPool } from './operations.ts';

/** Says which volumes of an active pool this state does not know. Undefined if there are none. */
export async function foreignVolumesIn(host: Host, pool: PoolHandle) {
  await refreshPool(host, pool);
  const all = await listVolumes(host, pool);
  const unknown = all.filter(({ key }) => !volumeWithFile(host, key));
  if (unknown.length === 0) return undefined;
  const ours = new Set(
    host
      .recorded()
      .flatMap((record) => [
        flagName(record),
        ...scratchFiles(record),
        ...(record.kind === 'libvirt.pool' ? [sidecarName(record)] : []),
      ]),
  );
  for (const volume of new Set(all.flatMap(({ key }) => volumeWithFile(host, key) ?? [])))
    for (const { handle } of (await findContents(host, volume as TrackedVolume)).files) ours.add(handle.name);
  const others = await Promise.all(
    unknown.flatMap((handle) => (ours.has(handle.name) ? [] : readVolume(host, handle))),
  );
  // libvirt also lists folders, such as lost+found or that of another pool. A delete leaves them as they are.
  const names = others.flatMap((facts) => (facts && facts.format !== 'dir' ? facts.handle.name : []));
  if (names.length === 0) return undefined;
  return {
    message: `the pool "${pool.name}" holds volumes that this state does not track: ${shortList(names)}`,
    remedy: 'Move or delete them, or keep the pool with "lifecycle: { retain: true }".',
  };
}
