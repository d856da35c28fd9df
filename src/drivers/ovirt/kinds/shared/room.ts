/** Adds up what one plan moves to a host or a storage domain. */
import type { Host } from '../../api/calls.ts';

/** Returns the bytes that the plan has sent to each target so far, by the target's id. */
export function bookingsOf(host: Host): Promise<Map<string, number>> {
  return host.once('booked bytes', async () => new Map());
}
