/** Keeps a volume from being deleted, overwritten or copied while a domain or an overlay uses it. */

import { UserError } from '../../../../util/errors.ts';
import type { Host } from '../shared/lookup.ts';
import { type DomainUser, describeUsers, domainsUsing, domainsWriting, overlaysOn } from '../shared/usage.ts';
import type { VolumeFacts } from './find.ts';

export const IN_USE_REMEDY = 'Remove or detach what uses it, or keep the volume with "lifecycle: { retain: true }".';

/** The domains that use any of these files, and the overlays on them that are not among them. */
export async function usersOf(host: Host, files: readonly VolumeFacts[]) {
  const [machines, overlays] = await Promise.all([
    domainsUsing(host, ...files),
    Promise.all(files.map((file) => overlaysOn(host, file))),
  ]);
  return { machines, overlays: overlays.flat().filter(({ path }) => !files.some((file) => file.path === path)) };
}

export async function refuseIfUsed(host: Host, files: readonly VolumeFacts[], verb: string): Promise<void> {
  if (files.length === 0) return;
  const { machines, overlays } = await usersOf(host, files);
  const users = describeUsers(machines, overlays);
  if (users) throw new UserError(`${files.at(-1)?.path} cannot be ${verb}: it is used by ${users}`, IN_USE_REMEDY);
}

export function beingWritten({ domain }: DomainUser, { path }: VolumeFacts, field: 'base' | 'clone') {
  return {
    message: `the domain "${domain.name}" is running, and writes to ${path}`,
    remedy: field === 'clone' ? 'Shut it down first.' : 'Shut it down, clone its disk, and use the clone as the base.',
  };
}

export async function refuseIfWritten(host: Host, original: VolumeFacts, field: 'base' | 'clone'): Promise<void> {
  const running = (await domainsWriting(host, original)).find(({ live }) => live);
  const problem = running && beingWritten(running, original, field);
  if (problem) throw new UserError(problem.message, problem.remedy);
}
