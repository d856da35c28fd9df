/** What a plan checks about kept volumes. */

import type { Path } from '../../../../../util/json.ts';
import { roughSize } from '../../../../../util/units.ts';
import { pools } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { volumeWithFile } from '../../shared/recorded.ts';
import type { VolumeCheckContext } from '../contexts.ts';
import type { VolumeFacts } from '../find.ts';
import { locate } from '../observe.ts';
import { obstacleToMove } from './followers.ts';
import { isWrittenSinceKept } from './written.ts';

/** A kept volume may still have its name, but it expires, so the manifest must not name it as an undeclared one. */
export function refuseIfKept(context: Host & Pick<VolumeCheckContext, 'refuse'>, path: Path, file: VolumeFacts): void {
  const { kept, mark } = volumeWithFile(context, file.path) ?? {};
  const remedy = `To get it back, declare ${mark?.address} again, and run "vmctl apply --restore".`;
  if (kept) context.refuse({ path, message: `${file.path} is in the trash`, remedy });
}

/** Whether it can move to its trash name, or back. */
export async function checkMove(context: VolumeCheckContext, vacated: boolean): Promise<void> {
  const { object, leaving, client } = context;
  const found = object && !!object.notes.vacated !== vacated && (await locate(context, object));
  if (!object || !found || 'hidden' in found) return;
  const { pool, facts } = found;
  if (vacated && isWrittenSinceKept(object, facts))
    return context.refuse({
      path: [],
      message: `${facts.path} has been written to since it was kept, so it may be somebody else's by now`,
      remedy: 'Bring it back with --restore, or give the new volume another name.',
    });
  const obstacle = await obstacleToMove(context, object, facts, {
    willLetGo: ({ domain }) => context.tracks('libvirt.domain', domain.uuid),
    // On the way back, its overlays are kept or are restored after it.
    isLeaving: (id) => !vacated || leaving.has(id),
  });
  if (obstacle) return context.refuse({ path: [], ...obstacle });
  const copy = `a copy of ${roughSize(facts.allocatedBytes)}`;
  const { available } = await context.once(`room ${pool.uuid}`, () => client.call(pools.info, pool));
  // The copies of one apply may all run at once.
  const copies = await context.once(`copies ${pool.uuid}`, async () => new Map<string, number>());
  const total = [...copies.set(object.mark.token, facts.allocatedBytes).values()].reduce((sum, one) => sum + one);
  if (total > available) {
    const withOthers = copies.size > 1 ? ` (${roughSize(total)} with the plan's other copies)` : '';
    const message = `moving ${facts.path} takes ${copy}${withOthers}, and the pool "${pool.name}" has ${roughSize(available)} free`;
    const remedy = vacated ? 'Make room, or give the new volume another name.' : 'Make room.';
    context.refuse({ path: [], message, remedy });
  } else if (!vacated) context.notice(`${object.mark.address} gave up its name, so restoring it takes ${copy}.`);
}
