/** Keeps one project from running on the stack of another. */
import { firstName } from '../../../model/address.ts';
import type { Home } from '../../../state/history.ts';
import { isManaged, type Snapshot } from '../../../state/records.ts';
import { UserError } from '../../../util/errors.ts';
import type { Project } from '../../desired/project.ts';

/** For a state that is not the project's own file. One that tracks nothing, or that no run has given a home, is anybody's. */
export function refuseOtherProject(
  { manifest, stack }: Project,
  { project, origin }: Home,
  { home, objects }: Snapshot,
): void {
  const tracked = objects.filter(isManaged);
  if (!home || tracked.length === 0 || (project !== undefined && home.project === project)) return;
  const isSamePlace = home.origin === origin;
  const hasAddressInCommon = tracked.some(({ address }) => manifest.resources.has(firstName(address)));
  if (home.project === undefined ? isSamePlace || hasAddressInCommon : isSamePlace && hasAddressInCommon) return;
  const whose =
    home.project === undefined
      ? `${home.origin}, and has no address in common with this manifest`
      : `the project ${home.project}`;
  throw new UserError(
    `the stack ${stack} of this state belongs to ${whose}`,
    home.project === undefined
      ? 'Nothing was changed. Give this project a name, as in "project: shop", or choose another --stack or --state. If it is the same project in a new place, apply it once with one of its old resources.'
      : `Nothing was changed. If this is that project, write "project: ${home.project}". Otherwise give it a name of its own, or another --state.`,
  );
}
