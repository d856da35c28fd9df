import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { HostError } from '../../../../../util/errors.ts';
import { fetch, remove } from '../../../api/collection.ts';
import { retryOnConflict, waitFor } from '../../../api/waits.ts';
import { servers } from '../collections.ts';
import { faultOf } from './actions.ts';
import type { ServerStep } from './contexts.ts';
import { powerOf } from './power.ts';

export async function deleteServer(context: ServerStep): Promise<void> {
  const { id, spec, mark } = context.object;
  if (id === undefined) return;
  const root = spec.boot_volume?.volume;
  const ownId = root?.address === `${mark.address}.boot_volume` ? root.$to : undefined;
  const attached = (await fetch(context, servers, id))?.['os-extended-volumes:volumes_attached'] ?? [];
  const disksOutliveIt = attached.some((volume) => volume.id !== ownId && !volume.delete_on_termination);
  await new PowerPolicy(context, powerOf(context, id), spec).stopForDelete({ disksOutliveIt });
  await context.step('delete', async () => {
    await retryOnConflict(context, () => remove(context, servers, id));
    await waitFor(context, async () => {
      const left = await fetch(context, servers, id);
      if (left?.status === 'ERROR' && !left['OS-EXT-STS:task_state'])
        throw new HostError(faultOf(left), 'refused', "Apply again, or ask the cloud's operator.");
      return !left || left.status === 'DELETED';
    });
  });
}
