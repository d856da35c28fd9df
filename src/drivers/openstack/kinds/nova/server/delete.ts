import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { HostError } from '../../../../../util/errors.ts';
import { fetch, type Host, pathOf, remove } from '../../../api/collection.ts';
import { unless } from '../../../api/errors.ts';
import { retryOnConflict, waitFor } from '../../../api/waits.ts';
import { BOOT_VOLUME } from '../../cinder/collection.ts';
import { servers } from '../collections.ts';
import { faultOf } from './actions.ts';
import type { ServerStep } from './contexts.ts';
import { deleteLoosePorts } from './interfaces.ts';
import { powerOf } from './power.ts';

/** A soft-deleted server keeps its ports and volumes until Nova reclaims it, which may take days. */
function forceDelete({ client }: Host, id: string): Promise<unknown> {
  const call = { json: { forceDelete: null }, repeatable: true };
  return unless([404, 409], client.call('Nova', 'POST', pathOf(servers, id, 'action'), call));
}

export async function deleteServer(context: ServerStep): Promise<void> {
  const { id, spec, mark } = context.object;
  if (id === undefined) return deleteLoosePorts(context);
  const root = spec.boot_volume?.volume;
  const ownId = root?.address === mark.address + BOOT_VOLUME ? root.$to : undefined;
  const attached = (await fetch(context, servers, id))?.['os-extended-volumes:volumes_attached'] ?? [];
  const disksOutliveIt = attached.some((volume) => volume.id !== ownId && !volume.delete_on_termination);
  await new PowerPolicy(context, powerOf(context, id), spec).stopForDelete({ disksOutliveIt });
  await context.step('delete', async () => {
    await retryOnConflict(context, () => remove(context, servers, id));
    await waitFor(context, async () => {
      const left = await fetch(context, servers, id);
      if (left?.status === 'ERROR' && !left['OS-EXT-STS:task_state'])
        throw new HostError(faultOf(left), 'refused', "Apply again, or ask the cloud's operator.");
      if (left?.status === 'SOFT_DELETED' && !left['OS-EXT-STS:task_state']) await forceDelete(context, id);
      // Nova shows DELETED before it has freed the server's room on its host, and its share of the quota.
      return !left;
    });
  });
  await deleteLoosePorts(context);
}
