/** Orders the moves of a plan. A machine and all that it carries are copied in one operation, ahead of their puts. */

import { firstName } from '../../../model/address.ts';
import type { Diagnostics } from '../../../model/diagnostic.ts';
import { mapReferences, referencesIn } from '../../../model/reference.ts';
import { hasUnknown } from '../../../model/value.ts';
import { reachable } from '../../../util/graph.ts';
import { groupBy } from '../../../util/json.ts';
import type { Catalog } from '../../providers/catalog.ts';
import { sameHost } from '../../providers/providers.ts';
import { sameTargets } from '../moves/follow.ts';
import { changesHost, isInside, type Moving, movingIn, refersTo, type SpareKeys } from '../moves/sources.ts';
import { addEdge, type OperationGraph } from './graph.ts';
import type { Move, Put } from './operations.ts';

/** The addresses of the moves, and of the replacements that a move needs while its source still needs the old object. */
export function createdFirstForMoves({ decisions }: OperationGraph): string[] {
  return movingIn(decisions).flatMap(({ desired, prior }) => {
    const upstream = reachable([desired.address], (at) => decisions.get(at)?.desired.dependencies.keys() ?? []);
    return [...upstream].filter((address) => {
      const decision = decisions.get(address);
      if (!decision?.prior || decision.action !== 'replace') return address === desired.address;
      return changesHost(decision) || refersTo(prior, decision.prior);
    });
  });
}

/** A copy waits for the deletes of earlier ones on its host, and until the machines that it leaves no longer write to it. */
export function clearTheWayForMoves(graph: OperationGraph, catalog: Catalog, diagnostics: Diagnostics): void {
  const { puts, removes, removals, records } = graph;
  const spares = groupBy(removals.values(), ({ record }) => record.copyOf ?? record.movedTo);
  for (const moving of movingIn(graph.decisions)) {
    const { desired, prior } = moving;
    const put = puts.get(desired.address);
    for (const { record, foreseen } of spares.get(prior.key) ?? [])
      if (!foreseen && sameHost(record.connection, desired.connection)) addEdge(put, removes.get(record.key));
    for (const user of changesHost(moving)
      ? graph.dependentsOf(prior.key).flatMap((key) => records.get(key) ?? [])
      : []) {
      const written = catalog.kind(user.kind).relocation?.carries?.(user.spec) ?? [];
      if (!written.some(({ $to }) => $to === prior.id)) continue;
      if (removals.get(user.key)?.action === 'forget')
        diagnostics.error(
          `it cannot move while the retained ${user.address} writes to it`,
          desired.placeOf([]),
          `Take it off ${user.address} first, or give that keep_data too.`,
          desired.address,
        );
      else if (removals.has(user.key)) addEdge(put, removes.get(user.key));
      else if (!graph.decisions.get(user.address)?.desired.dependencies.has(desired.address))
        addEdge(put, puts.get(user.address));
    }
  }
}

/** By address: the machine that each object changes hosts with. */
function carriersOf(all: readonly Moving[], diagnostics: Diagnostics): Map<string, Moving> {
  const carriers = new Map<string, Moving>();
  const leaving = all.filter(changesHost);
  const byKey = new Map(leaving.map((one) => [one.prior.key, one]));
  const byOwner = groupBy(leaving, ({ desired }) => desired.owner);
  for (const machine of leaving) {
    const { desired, prior } = machine;
    const written = (desired.kind.relocation?.carries?.(prior.spec) ?? [])
      .flatMap(({ incarnation = '' }) => byKey.get(incarnation) ?? [])
      .filter((one) => desired.dependencies.has(one.desired.address));
    for (const {
      desired: { address },
    } of new Set([...written, ...(byOwner.get(desired.address) ?? [])])) {
      const other = carriers.get(address)?.desired.address;
      const remedy = 'Take it off one of them, apply, and move them then.';
      if (other)
        diagnostics.error(
          `it cannot move while it shares ${address} with ${other}`,
          desired.placeOf([]),
          remedy,
          desired.address,
        );
      else carriers.set(address, machine);
    }
  }
  for (const { desired, prior } of leaving.filter(isInside)) {
    const [holder] = sameTargets(desired, prior).flatMap(({ incarnation = '' }) => byKey.get(incarnation) ?? []);
    if (holder) carriers.set(desired.address, carriers.get(holder.desired.address) ?? holder);
  }
  return carriers;
}

/** A new part is made before its owner moves. It has all its owner's dependencies, but needs only those that it reads. */
function freeNewPart({ address, decision: { desired }, waitsFor }: Put, owner: string, moving: readonly Put[]): void {
  if (desired.owner !== owner) return;
  const field = firstName(address.slice(owner.length + 1));
  const isComputed = hasUnknown(mapReferences(desired.spec, () => ({ $to: '' })));
  const read = [...referencesIn(desired.spec).map((one) => one.address), ...(isComputed ? desired.readBy(field) : [])];
  for (const put of moving) if (!read.includes(put.address)) waitsFor.delete(put);
}

/** A move waits for all that the puts of its objects wait for. Those puts, and the deletes of the sources, wait for it. */
export function addMoves(graph: OperationGraph, spareKeys: SpareKeys, diagnostics: Diagnostics): Move[] {
  const all = movingIn(graph.decisions);
  const carriers = carriersOf(all, diagnostics);
  const putOf = ({ desired }: Moving) => graph.puts.get(desired.address) as Put;
  return [...groupBy(all, (one) => carriers.get(one.desired.address) ?? one)].map(([decision, members]) => {
    const puts = members.map(putOf);
    const awaited = members
      .flatMap((one) => (isInside(one) ? [] : [...putOf(one).waitsFor]))
      .filter((one) => !puts.includes(one as Put));
    for (const part of awaited.filter((one) => one.type === 'put')) freeNewPart(part, decision.desired.address, puts);
    const carried = members.filter((one) => one !== decision);
    const move: Move = {
      type: 'move',
      address: decision.desired.address,
      decision,
      carried,
      spareKeys,
      waitsFor: new Set(awaited),
    };
    for (const member of members) {
      const source = graph.removes.get(spareKeys.get(member.prior.key) ?? '');
      for (const operation of [putOf(member), source]) addEdge(operation, move);
      for (const key of changesHost(member) ? graph.dependentsOf(member.prior.key) : [])
        if (graph.removals.has(key)) addEdge(source, graph.removes.get(key));
    }
    return move;
  });
}
