/** Orders a plan so that each name, address or subnet is freed before it is taken. */
import type { Claim } from '../../../sdk/index.ts';
import { reachable } from '../../../util/graph.ts';
import { ClaimIndex, claimsOf } from '../../desired/claims.ts';
import { formerSpecs } from '../../desired/compare.ts';
import { revert } from '../../desired/diff.ts';
import type { Catalog } from '../../providers/catalog.ts';
import type { Decision } from '../decide.ts';
import { addEdge, type OperationGraph } from './graph.ts';
import type { Operation, Put } from './operations.ts';

/** The claims that an object may have on its host now, and will not have after its update. */
function claimsGivenUp({ desired, action, prior, changes, values, moves }: Decision): Claim[] {
  // The delete of its source frees those of an object that moves.
  if (!prior || moves || (action !== 'update' && action !== 'resume')) return [];
  const seen = new Set<string>();
  const isNew = ({ what, value }: Claim) => !seen.has(`${what} ${value}`) && !!seen.add(`${what} ${value}`);
  claimsOf({ ...desired, spec: values.spec }).forEach(isNew);
  const held = [...formerSpecs(prior), revert(desired.kind, values.spec, changes)];
  return held.flatMap((spec) => claimsOf({ ...desired, spec })).filter(isNew);
}

/** The claims that a plan frees, each with the delete or the update that does so. */
export function freedClaims(operations: Iterable<Operation>, catalog: Catalog): ClaimIndex<Operation> {
  const freed = new ClaimIndex<Operation>();
  for (const operation of operations) {
    if (operation.type === 'put') freed.add(operation.decision.desired, operation, claimsGivenUp(operation.decision));
    if (operation.type !== 'remove' || operation.removal?.action !== 'delete') continue;
    const { record } = operation.removal;
    const kind = catalog.kind(record.kind);
    for (const spec of formerSpecs(record)) freed.add({ ...record, kind, spec }, operation);
  }
  return freed;
}

/**
 * A put that needs a claim waits for the update that gives it up. If that update must itself wait for the put, as in a
 * swap, the holder releases the claim in a step of its own.
 */
export function updateHoldersFirst(graph: OperationGraph, freed: ClaimIndex<Operation>): void {
  const releases = new Map<Put, { claims: Claim[]; takers: Put[] }>();
  for (const put of graph.puts.values()) {
    const { desired, action, values } = put.decision;
    if (action === 'keep') continue;
    for (const { holder, held } of freed.clashes({ ...desired, spec: values.spec })) {
      if (holder.type !== 'put' || holder === put) continue;
      if (
        holder.decision.desired.kind.write.release &&
        reachable<Operation>([holder], (one) => one.waitsFor).has(put)
      ) {
        const { claims = [], takers = [] } = releases.get(holder) ?? {};
        releases.set(holder, { claims: [...claims, held], takers: [...takers, put] });
      } else addEdge(put, holder);
    }
  }
  for (const [holder, { claims, takers }] of releases) {
    const release = graph.addDetach(holder, [], claims);
    // Two steps on one object must not overlap.
    for (const awaited of holder.waitsFor)
      if (awaited.type === 'detach' && awaited.address === holder.address) addEdge(release, awaited);
    for (const put of [holder, ...takers]) addEdge(put, release);
  }
}
