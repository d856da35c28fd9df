import * as z from 'zod';
import { suggest } from '../../../../../util/suggest.ts';
import { unless } from '../../../api/errors.ts';
import type { AnyCheck } from '../../shared/contexts.ts';

const zones = z.object({ availabilityZoneInfo: z.array(z.object({ zoneName: z.string() })) });

/** An administrator may add a host, as in "zone:host", or give the host alone. */
export async function checkZone(context: AnyCheck, written: string): Promise<void> {
  const [zone] = written.split(':');
  const read = () => unless([403], context.client.read('Nova', 'os-availability-zone', zones));
  const names = (await context.once('Nova zones', read))?.availabilityZoneInfo.map(({ zoneName }) => zoneName);
  if (zone && names && !names.includes(zone))
    context.refuse({
      path: ['availability_zone'],
      message: `there is no availability zone "${zone}"`,
      remedy: suggest(zone, names),
    });
}
