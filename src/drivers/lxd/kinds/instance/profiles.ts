import { devicesReply } from '../shared/devices.ts';
import { entitySchema } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';
import type { Setup } from './effects.ts';

export const profileSchema = entitySchema.extend({ devices: devicesReply });

/** Returns the config and devices that result from laying an instance's own over these profiles. */
export async function expandedSetup(
  host: Host,
  project: string,
  profiles: readonly string[],
  own: Setup,
): Promise<Setup> {
  const all = await host.client.list({ path: ['profiles'], project }, profileSchema);
  const layers = [...profiles.flatMap((name) => all.find((profile) => profile.name === name) ?? []), own];
  return {
    config: Object.assign({}, ...layers.map(({ config }) => config)),
    devices: Object.assign({}, ...layers.map(({ devices }) => devices)),
  };
}
