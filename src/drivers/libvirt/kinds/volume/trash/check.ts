/** Checks at plan that a kept volume can move to its other name. */
import { roughSize } from '../../../../../util/units.ts';
import { pools } from '../../../api/rpc/procedures.ts';
import type { VolumeCheckContext } from '../contexts.ts';
import { locate } from '../observe.ts';
import { obstacleToMove } from './followers.ts';

export async function checkMove(context: VolumeCheckContext, vacated: boolean): Promise<void> {
  const { object, leaving, client } = context;
  const found = object && !!object.notes.vacated !== vacated && (await locate(context, object));
  if (!object || !found || 'hidden' in found) return;
  const { pool, facts } = found;
  const obstacle = await obstacleToMove(context, object, facts, {
    willLetGo: ({ domain }) => context.tracks('libvirt.domain', domain.uuid),
    // On the way back, its overlays are kept or are restored after it.
    isLeaving: (id) => !vacated || leaving.has(id),
  });
  if (obstacle) return context.refuse({ path: [], ...obstacle });
  const copy = `a copy of ${roughSize(facts.allocatedBytes)}`;
  const { available } = await context.once(`room ${pool.uuid}`, () => client.call(pools.info, pool));
  if (facts.allocatedBytes > available) {
    const message = `moving ${facts.path} takes ${copy}, and the pool "${pool.name}" has ${roughSize(available)} free`;
    const remedy = vacated ? 'Make room, or give the new volume another name.' : 'Make room.';
    context.refuse({ path: [], message, remedy });
  } else if (!vacated) context.notice(`${object.mark.address} gave up its name, so restoring it takes ${copy}.`);
}
