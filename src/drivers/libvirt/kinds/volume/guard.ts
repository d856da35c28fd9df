/** Keeps a volume from being deleted or overwritten while a domain or an overlay uses it. */

import { UserError } from '../../../../util/errors.ts';
import type { Host } from '../shared/lookup.ts';
import { describeUsers, domainsUsing, overlaysOn } from '../shared/usage.ts';
import type { VolumeFacts } from './find.ts';

export const IN_USE_REMEDY = 'Remove or detach what uses it, or keep the volume with "lifecycle: { retain: true }".';

export async function refuseIfUsed(host: Host, volume: VolumeFacts | undefined, verb: string): Promise<void> {
  const users =
    volume && describeUsers(...(await Promise.all([domainsUsing(host, volume), overlaysOn(host, volume.path)])));
  if (users) throw new UserError(`${volume?.path} cannot be ${verb}: it is used by ${users}`, IN_USE_REMEDY);
}
