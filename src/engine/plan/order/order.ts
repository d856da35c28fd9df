/** Orders the operations of a plan. Each pass adds the edges for one rule. */

import type { Diagnostics } from '../../../model/diagnostic.ts';
import { referencesIn } from '../../../model/reference.ts';
import { hasUnknown } from '../../../model/value.ts';
import { findCycle, reachable } from '../../../util/graph.ts';
import type { JsonObject } from '../../../util/json.ts';
import type { ClaimIndex } from '../../desired/claims.ts';
import { formerSpecs } from '../../desired/compare.ts';
import type { Catalog } from '../../providers/catalog.ts';
import type { RecordIndex } from '../../records/record-index.ts';
import type { Decision } from '../decide.ts';
import type { SpareKeys } from '../moves/sources.ts';
import type { Removal } from '../removals.ts';
import { freedClaims, updateHoldersFirst } from './claims.ts';
import { addEdge, OperationGraph } from './graph.ts';
import { addMoves, clearTheWayForMoves, createdFirstForMoves } from './moves.ts';
import type { Operation, Put } from './operations.ts';
import { changeOriginsBeforeDeletes } from './preparations.ts';

export interface OrderInputs {
  readonly decisions: ReadonlyMap<string, Decision>;
  readonly removals: ReadonlyMap<string, Removal>;
  readonly records: RecordIndex;
  readonly catalog: Catalog;
  readonly diagnostics: Diagnostics;
  /** `create_before_destroy` is left out. */
  readonly unordered?: boolean;
  readonly spareKeys?: SpareKeys;
}

/** The addresses of the replacements that must be created before the old object is deleted. */
type CreateFirst = ReadonlySet<string>;
/** The puts, and all that they wait for. */
type Early = ReadonlySet<Operation | undefined>;

/**
 * Returns the operations with their edges, and reports a cycle as an error. Pure.
 *
 * A delete is early if some put must wait for it, and late otherwise. Early deletes come before the puts, so they wait
 * for other deletes and for detaches. Late ones hold up no put, so they can wait for the puts of their dependents.
 * This split keeps the graph free of cycles.
 */
export function orderOperations({
  decisions,
  removals,
  records,
  catalog,
  diagnostics,
  unordered,
  spareKeys = new Map(),
}: OrderInputs): Operation[] {
  const graph = new OperationGraph(decisions, removals, records);
  const createFirst = new Set([...(unordered ? [] : findCreateFirst(graph)), ...createdFirstForMoves(graph)]);
  const freed = freedClaims(graph.operations(), catalog);

  putDependenciesFirst(graph);
  deleteDependentsFirst(graph);
  deleteDependentsBeforeUpdates(graph, createFirst);
  deleteBeforeReplacing(graph, createFirst);
  finishKeepsBeforeRestoring(graph);
  clearTheWayForMoves(graph, catalog, diagnostics);
  changeOriginsBeforeDeletes(graph);
  deleteHoldersFirst(graph, createFirst, freed, diagnostics);

  const early: Early = reachable<Operation>(graph.puts.values(), ({ waitsFor }) => waitsFor);
  deleteFirstIfEarlyAnyway(graph, createFirst, early);
  detachFromEarlyDeletes(graph, early);
  detachDependentsFirst(graph);
  createBeforeEarlyDeletes(graph, createFirst, early);
  runLateDeletesLast(graph, early);
  createBeforeDeletingDependents(graph, createFirst);
  updateHoldersFirst(graph, freed);
  noteSecondStages(graph);

  const operations = [...addMoves(graph, spareKeys, diagnostics), ...graph.operations()];
  reportCycle(operations, decisions, diagnostics);
  return operations;
}

/** An old object that never became ready, or whose delete has begun, is not worth keeping during its replacement. */
function replacesWorkingObject({ action, prior }: Decision): boolean {
  return action === 'replace' && !!prior?.everReady && !prior.deleting;
}

/** `create_before_destroy` spreads to replaced dependencies, or the graph would have a cycle. */
function findCreateFirst({ decisions, records }: OperationGraph): CreateFirst {
  const replaced = [...decisions.values()].filter(replacesWorkingObject).map(({ desired }) => desired);
  const spread = reachable(
    replaced.filter(({ lifecycle }) => lifecycle.create_before_destroy).map(({ address }) => address),
    (address) => [
      ...(decisions.get(address)?.desired.dependencies.keys() ?? []),
      ...records.at(address).flatMap(({ edges }) => edges.map((edge) => edge.address)),
    ],
  );
  return new Set(replaced.map(({ address }) => address).filter((address) => spread.has(address)));
}

/** Whether the replacement is created first where possible, because its kind sets `preferCreateFirst`. */
function prefersCreateFirst({ address, decision }: Put, createFirst: CreateFirst): boolean {
  return !!decision.desired.kind.meta.preferCreateFirst && replacesWorkingObject(decision) && !createFirst.has(address);
}

/** A resource is created or updated after its dependencies, because it needs their ids and attributes. */
function putDependenciesFirst({ puts }: OperationGraph): void {
  for (const put of puts.values())
    for (const address of put.decision.desired.dependencies.keys()) addEdge(put, puts.get(address));
}

/**
 * An object is deleted after its dependents, because hosts refuse to delete what is in use. The edges come from the
 * state, since the manifest may no longer have them.
 */
function deleteDependentsFirst(graph: OperationGraph): void {
  for (const [key, remove] of graph.removes) {
    const isKeptOrReplaced = !remove.removal || graph.decisions.has(remove.address);
    for (const dependent of graph.dependentsOf(key)) {
      // In a rolling replacement, an instance is waited for only if it holds the deleted object. An ordering-only edge
      // would have it deleted before its batch starts.
      const isRolling = isKeptOrReplaced && graph.isInRollingReplacement(dependent);
      if (!isRolling || (remove.removal && graph.refersTo(dependent, key)))
        addEdge(remove, graph.removes.get(dependent));
    }
  }
}

/**
 * A put that needs a name, path or subnet waits for the delete of the object that has it. If that is its own old
 * object, `create_before_destroy` is impossible, and is reported.
 */
function deleteHoldersFirst(
  graph: OperationGraph,
  createFirst: CreateFirst,
  freed: ClaimIndex<Operation>,
  diagnostics: Diagnostics,
): void {
  for (const put of graph.puts.values()) {
    const { desired, action, prior } = put.decision;
    if (action === 'keep') continue;
    for (const { holder, claim } of freed.clashes(desired)) {
      if (holder.type !== 'remove' || claim.movable) continue;
      if (holder.removal?.record.key === prior?.key && createFirst.has(put.address)) {
        const cause = desired.lifecycle.create_before_destroy ? '' : ', which spreads here from a dependent,';
        diagnostics.error(
          `create_before_destroy${cause} needs a new ${claim.what}: the old object still holds this one`,
          desired.placeOf([claim.field]),
          'Change it too, or drop create_before_destroy.',
          put.address,
        );
      } else addEdge(put, holder);
    }
  }
}

/**
 * An object is updated after the deletes of its dependents, because the update may remove something that they use.
 * Dependents that must stay until their own replacement exists, or until a batch starts, are not waited for.
 */
function deleteDependentsBeforeUpdates(graph: OperationGraph, createFirst: CreateFirst): void {
  const outlastsRoll = ({ address, key }: Removal['record']) => {
    const put = graph.puts.get(address);
    const isDeletedFirst = put?.decision.action === 'replace' && !prefersCreateFirst(put, createFirst);
    return !isDeletedFirst && graph.isUsedByRolling(key);
  };
  const deletedLast = reachable(
    [...graph.removals.values()]
      .filter(({ record }) => createFirst.has(record.address) || record.lifecycle.createFirst || outlastsRoll(record))
      .map(({ record }) => record.key),
    (key) => graph.dependenciesOf(key),
  );
  for (const put of graph.puts.values()) {
    const { action, prior, changes } = put.decision;
    if (!prior || action === 'replace') continue;
    if (prior.phase !== 'creating' && changes.length === 0 && !prior.unfinished?.fields.length) continue;
    for (const key of graph.dependentsOf(prior.key))
      if (!deletedLast.has(key) && !graph.isInRollingReplacement(key)) addEdge(put, graph.removes.get(key));
  }
}

/** By default, a replacement deletes the old object first, so that the two never exist together. */
function deleteBeforeReplacing(graph: OperationGraph, createFirst: CreateFirst): void {
  for (const put of graph.puts.values()) {
    if (put.decision.action !== 'replace' || createFirst.has(put.address)) continue;
    if (!prefersCreateFirst(put, createFirst)) addEdge(put, graph.removeOfPrior(put));
  }
}

/** Two operations on one object must not overlap. */
function finishKeepsBeforeRestoring({ puts, removes }: OperationGraph): void {
  for (const put of puts.values()) {
    const remove = removes.get(put.decision.restore?.prior?.key ?? '');
    if (remove?.removal) addEdge(put, remove);
  }
}

/** `preferCreateFirst` is only a preference. If some put waits for the old object's delete, the default order holds. */
function deleteFirstIfEarlyAnyway(graph: OperationGraph, createFirst: CreateFirst, early: Early): void {
  for (const put of graph.puts.values()) {
    const remove = graph.removeOfPrior(put);
    if (prefersCreateFirst(put, createFirst) && early.has(remove)) addEdge(put, remove);
  }
}

/**
 * An object that stays may hold one that is deleted early, such as a machine its disk. Its update would release that
 * too late, so a separate detach runs before the delete.
 */
function detachFromEarlyDeletes(graph: OperationGraph, early: Early): void {
  const isDeletedEarly = (key: string) =>
    graph.removals.get(key)?.action === 'delete' && early.has(graph.removes.get(key));
  for (const put of graph.puts.values()) {
    const { desired, action, prior, moves } = put.decision;
    if (!prior || moves || !desired.kind.write.detach || (action !== 'update' && action !== 'resume')) continue;
    const targets = referencesIn(formerSpecs(prior)).filter(({ incarnation = '' }) => isDeletedEarly(incarnation));
    if (targets.length === 0) continue;
    const detach = graph.addDetach(put, targets);
    addEdge(put, detach);
    for (const { incarnation = '' } of targets) addEdge(graph.removes.get(incarnation), detach);
  }
}

/**
 * A dependent may rely on what a detach takes away, as a floating IP does on its router's subnet. An instance of a
 * rolling resource is not waited for, or it would be detached before its batch starts.
 */
function detachDependentsFirst(graph: OperationGraph): void {
  const byKey = new Map(graph.detaches.map((detach) => [detach.decision.prior?.key ?? '', detach]));
  for (const [key, detach] of byKey) {
    for (const dependent of graph.dependentsOf(key).flatMap((other) => byKey.get(other) ?? []))
      if (dependent.decision.desired.lifecycle.rolling === undefined) addEdge(detach, dependent);
  }
}

/** `create_before_destroy` holds even if the old object's delete is early. A resulting cycle refuses the plan. */
function createBeforeEarlyDeletes(graph: OperationGraph, createFirst: CreateFirst, early: Early): void {
  for (const put of graph.puts.values()) {
    const remove = graph.removeOfPrior(put);
    if (createFirst.has(put.address) && remove?.removal && early.has(remove)) addEdge(remove, put);
  }
}

/** A late delete waits until the object's replacement exists, and until its dependents have stopped using it. */
function runLateDeletesLast(graph: OperationGraph, early: Early): void {
  const { puts, removes, records } = graph;
  for (const [key, remove] of removes) {
    if (!remove.removal || early.has(remove)) continue;
    addEdge(remove, puts.get(remove.address));
    for (const dependent of graph.dependentsOf(key)) addEdge(remove, puts.get(records.get(dependent)?.address ?? ''));
  }
}

/**
 * A `preferCreateFirst` replacement that waits for no other change, such as a new base image, is created before the
 * old object's dependents are deleted. If the create fails, they are still there.
 */
function createBeforeDeletingDependents(graph: OperationGraph, createFirst: CreateFirst): void {
  const changesNothing = (operation: Operation) => operation.type === 'put' && operation.decision.action === 'keep';
  const dependentsOf = (key: string) => graph.dependentsOf(key);
  for (const put of graph.puts.values()) {
    if (!prefersCreateFirst(put, createFirst)) continue;
    if (![...reachable(put.waitsFor, ({ waitsFor }) => waitsFor)].every(changesNothing)) continue;
    for (const key of reachable(dependentsOf(put.decision.prior?.key ?? ''), dependentsOf))
      addEdge(graph.removes.get(key), put);
  }
}

/** Notes what only the second stage of a put waits for. These would be cycles as edges. */
function noteSecondStages({ puts }: OperationGraph): void {
  for (const put of puts.values()) {
    const { action, desired } = put.decision;
    if (action === 'keep') continue;
    put.completesAfter = desired.backReferences
      ?.flatMap((address) => puts.get(address) ?? [])
      .filter(({ decision }) => hasUnknown(decision.values.attributes.id));
    for (const machine of desired.leadsTo?.flatMap((address) => puts.get(address) ?? []) ?? [])
      if (checksReadiness(machine.decision)) machine.readyAfter = [...(machine.readyAfter ?? []), put];
  }
}

function checksReadiness({ action, desired: { kind, spec } }: Decision): boolean {
  return action !== 'keep' && !!kind.readiness?.waits(spec as JsonObject);
}

function reportCycle(
  operations: readonly Operation[],
  decisions: ReadonlyMap<string, Decision>,
  diagnostics: Diagnostics,
): void {
  const cycle = findCycle<Operation>(operations, ({ waitsFor }) => waitsFor);
  if (!cycle) return;
  const verbs = { put: 'apply', remove: 'delete', detach: 'detach', move: 'move' };
  diagnostics.error(
    `these steps wait for one another: ${cycle.map(({ type, address }) => `${verbs[type]} ${address}`).join(' → ')}`,
    cycle.flatMap(({ address }) => decisions.get(address) ?? [])[0]?.desired.placeOf([]),
    'Remove a depends_on or a create_before_destroy, or make the change in two applies: a swap needs a spare value.',
  );
}
