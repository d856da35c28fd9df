import type { Setup } from '../shared/devices.ts';
import { devicesReply } from '../shared/devices.ts';
import { entitySchema } from '../shared/entity.ts';
import { type Host, listed } from '../shared/scope.ts';

export const profileSchema = entitySchema.extend({ devices: devicesReply });

export function profilesIn(host: Host, project: string | undefined) {
  return listed(host, { path: ['profiles'], project }, profileSchema);
}

/** Returns the config and devices that result from laying `own` over the profiles with these names. */
export function layered(all: readonly (Setup & { name: string })[], names: readonly string[], ...own: Setup[]): Setup {
  const layers = [...names.flatMap((name) => all.find((profile) => profile.name === name) ?? []), ...own];
  return {
    config: Object.assign({}, ...layers.map(({ config }) => config)),
    devices: Object.assign({}, ...layers.map(({ devices }) => devices)),
  };
}

export async function expandedSetup(host: Host, project: string, names: readonly string[], own: Setup): Promise<Setup> {
  return layered(await profilesIn(host, project), names, own);
}
