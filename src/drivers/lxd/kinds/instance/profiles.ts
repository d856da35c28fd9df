import { devicesReply } from '../shared/devices.ts';
import { entitySchema } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';
import type { Setup } from './effects.ts';

export const profileSchema = entitySchema.extend({ devices: devicesReply });

/** What an instance with these profiles and this setup of its own ends up with. */
export async function expanded(host: Host, project: string, profiles: readonly string[], own: Setup): Promise<Setup> {
  const all = await host.client.list({ path: ['profiles'], project }, profileSchema);
  const layers = [...profiles.flatMap((name) => all.find((profile) => profile.name === name) ?? []), own];
  return {
    config: Object.assign({}, ...layers.map(({ config }) => config)),
    devices: Object.assign({}, ...layers.map(({ devices }) => devices)),
  };
}
