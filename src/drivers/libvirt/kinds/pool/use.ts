/** Other projects put their disks into a pool that this one made, above all if it is called "default". */
import type { CheckContext } from '../../../../sdk/index.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { listing } from '../../api/objects.ts';
import { pools } from '../../api/rpc/procedures.ts';
import { domainsUsing } from '../shared/usage.ts';
import { ACTIVE_POOLS, readVolume, volumesIn } from '../volume/find.ts';

export async function checkPoolUnused(context: CheckContext<LibvirtClient, unknown>): Promise<void> {
  const { object, leaving } = context;
  const pool = object?.id && (await listing(context, pools, ACTIVE_POOLS)).byUuid.get(object.id);
  if (!pool) return;
  for (const handle of (await volumesIn(context, pool)).values()) {
    const facts = leaving.has(handle.key) ? undefined : await readVolume(context, handle);
    const user =
      facts &&
      (await domainsUsing(context, facts)).find(
        ({ domain, mark }) => !leaving.has(domain.uuid) && mark?.state !== object.mark.state,
      );
    if (!user) continue;
    return context.refuse({
      path: [],
      message: `the pool "${pool.name}" holds ${handle.name}, which the domain "${user.domain.name}" uses`,
      remedy: 'Remove what uses it, or keep the pool with "lifecycle: { retain: true }".',
    });
  }
}
