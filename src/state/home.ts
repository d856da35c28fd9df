/** Keeps one project from running on the stack of another. */
import { firstName } from '../model/address.ts';
import { UserError } from '../util/errors.ts';
import type { Home } from './history.ts';
import { isManaged, type Snapshot } from './records.ts';

/** The project that is about to use a stack. */
export interface Visitor extends Home {
  readonly stack: string;
  /** The keys of the resources in its manifest. */
  readonly resources: Pick<ReadonlySet<string>, 'has'>;
}

/** For a state that is not the project's own file. One that holds nothing, or that no run has given a home, is anybody's. */
export function refuseOtherProject({ project, origin, stack, resources }: Visitor, { home, objects }: Snapshot): void {
  const tracked = objects.filter((object) => isManaged(object) || object.kept);
  if (!home || tracked.length === 0 || (project !== undefined && home.project === project)) return;
  const isSamePlace = home.origin === origin;
  const hasAddressInCommon = tracked.some(({ address }) => resources.has(firstName(address)));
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
