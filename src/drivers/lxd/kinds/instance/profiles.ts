import { devicesReply } from '../shared/devices.ts';
import { entitySchema } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';
import type { Setup } from './effects.ts';

export const profileSchema = entitySchema.extend({ devices: devicesReply });

/** Returns the config and devices that result from laying `own` over the profiles with these names. */
export function layered(all: readonly (Setup & { name: string })[], names: readonly string[], ...own: Setup[]): Setup {
  const layers = [...names.flatMap((name) => all.find((profile) => profile.name === name) ?? []), ...own];
  return {
    config: Object.assign({}, ...layers.map(({ config }) => config)),
    devices: Object.assign({}, ...layers.map(({ devices }) => devices)),
  };
}

export async function expandedSetup(host: Host, project: string, names: readonly string[], own: Setup): Promise<Setup> {
  return layered(await host.client.list({ path: ['profiles'], project }, profileSchema), names, own);
}
