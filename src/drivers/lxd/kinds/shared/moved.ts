/**
 * A copy inherits the mark. So if an object is gone from its place and another has its mark, that may be either the
 * object itself, renamed or moved, or a copy. It counts as ours once the manifest names its new place.
 */
import type { Observation, Problem, Reference, Refusal } from '../../../../sdk/index.ts';
import type { Host } from './scope.ts';

export interface MaybeMoved {
  /** Set if nothing but the mark says that it is the recorded object. As in `the volume "pool/name"`. */
  readonly foundAs?: string;
}

export function refusalIfMoved(seen: Observation | undefined): Refusal | undefined {
  const { foundAs } = (seen ?? {}) as MaybeMoved;
  return foundAs ? refusalFor(foundAs) : undefined;
}

function refusalFor(foundAs: string): Refusal {
  return {
    refuse: `no longer matches the server: ${foundAs} has its mark, as it would after a rename, a move or a copy`,
    remedy:
      'If it was renamed or moved, say so in the manifest, or undo that. If that is a copy, use --replace, which leaves it alone.',
  };
}

/** The rule for a field that says where an object is. */
export const placeRule = {
  effect: (_: unknown, seen: Observation | undefined) => refusalIfMoved(seen) ?? ('replace' as const),
};

/**
 * A spec that names no project is not compared with the project that the object was found in. Reporting unfinished work
 * makes the plan run the kind's check, which gives `notFollowed` unless the manifest now names that project.
 */
export function unfinishedMove(host: Host, spec: { project?: Reference }, project: string): Observation['unfinished'] {
  if (spec.project || project === host.client.project) return undefined;
  return { reason: `it has been moved to the project ${project}`, restart: false };
}

export function notFollowed(foundAs: string): Problem {
  const { refuse, remedy } = refusalFor(foundAs);
  return { path: [], message: `its project ${refuse}`, remedy };
}

export function notRestored(foundAs: string): Problem {
  return {
    path: [],
    message: `it is gone from its place in the trash, and ${foundAs} may be a copy of it`,
    remedy: 'If it was renamed or moved, undo that, or import it.',
  };
}

/** The warning for a delete, which leaves such an object alone. */
export function notDeleted(foundAs: string): Problem {
  return {
    path: [],
    message: `it is gone from its place. As ${foundAs} may be a copy of it, that is left on the server`,
    remedy: 'If it was renamed or moved, delete it yourself.',
  };
}
