/** Decides about an object that `lifecycle.keep_data` may move by a copy, or whose references follow such a move. Pure. */
import type { Observation } from '../../../sdk/index.ts';
import type { StoredObject } from '../../../state/records.ts';
import { compare, keepsData } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import { attributesOf } from '../../desired/resource-values.ts';
import { sameHost } from '../../providers/providers.ts';
import { awaitsOwner } from '../../records/transitions.ts';
import { type Decision, decideCreate } from '../decide.ts';
import {
  type FollowContext,
  followingMoves,
  followingToTarget,
  sameTargets,
  withFormerReferences,
  withWantedReferences,
} from './follow.ts';

function mustMove(desired: Desired, prior: StoredObject, seen: Observation | undefined): boolean {
  if (!desired.kind.relocation || prior.kind !== desired.kind.meta.name) return false;
  if (desired.kind.relocation.inside)
    return !sameHost(prior.connection, desired.connection) && sameTargets(desired, prior).length > 0;
  if (!keepsData(desired, prior) || awaitsOwner(prior)) return false;
  return (
    !sameHost(prior.connection, desired.connection) ||
    compare(desired, prior, seen).changes.some(({ copies }) => copies)
  );
}

function asMove(decision: Decision, prior: StoredObject): Decision {
  const { desired, values, reason } = decision;
  const { kind, address, connection } = desired;
  const place = sameHost(prior.connection, connection) ? 'its new place' : connection.endpoint;
  const unknown = attributesOf(kind, address, undefined);
  const lasting = Object.entries(values.attributes).filter(([name]) => kind.relocation?.lasting?.includes(name));
  return {
    ...decision,
    action: 'update',
    moves: true,
    reason: `${reason ? `${reason}; ` : ''}keep_data moves it to ${place}`,
    values: { ...values, attributes: { ...unknown, ...Object.fromEntries(lasting) } },
  };
}

/** `decideInPlace` gets the resource as if nothing had moved, so that it finds only the changes that a move leaves to do. */
export function decideWithMoves(
  desired: Desired,
  prior: StoredObject,
  seen: Observation | undefined,
  context: FollowContext,
  decideInPlace: (desired: Desired) => Decision,
): Decision {
  const { spec, connection } = desired;
  const following = followingMoves(desired, prior);
  const unmoved = following.length > 0 ? { ...desired, spec: withFormerReferences(spec, following) } : desired;
  const moves = mustMove(unmoved, prior, seen);
  if (!moves && following.length === 0) return decideInPlace(desired);

  const followed = moves ? followingToTarget(desired, prior, context) : following;
  const found = decideInPlace({
    ...desired,
    spec: withFormerReferences(spec, followed),
    connection: moves ? prior.connection : connection,
  });
  const decision = { ...found, desired: { ...found.desired, spec, connection } };
  if (found.action === 'replace') return { ...decision, values: decideCreate(decision.desired).values };
  const values = { ...found.values, spec: withWantedReferences(found.values.spec, followed, spec) };
  return moves ? asMove({ ...decision, values, followed }, prior) : { ...decision, values, followed };
}
