/** Keeps deletes from running before the images that the plan's creates need are in hand. */
import type { Diagnostics } from '../../../model/diagnostic.ts';
import { referencesIn } from '../../../model/reference.ts';
import { hasUnknown } from '../../../model/value.ts';
import { reachable } from '../../../util/graph.ts';
import { append, groupBy } from '../../../util/json.ts';
import { asPlanned } from '../../desired/expand.ts';
import type { OperationGraph } from './graph.ts';
import type { Operation, Put, Remove } from './operations.ts';

/** The point at which a create has what it needs. */
export interface Preparation {
  readonly type: 'prepare';
  readonly put: Put;
  /** The puts that give the unknown fields which `prepare` reads, or `put` itself if its create does the fetching. */
  readonly waitsFor: ReadonlySet<Operation>;
}

function preparationsOf(operations: Iterable<Operation>): Preparation[] {
  const puts = new Map([...operations].flatMap((item) => (item.type === 'put' ? [[item.address, item]] : [])));
  return [...puts.values()].flatMap((put): Preparation | [] => {
    const { desired, action, prior, restore } = put.decision;
    const { kind, spec } = desired;
    if (restore || (action !== 'create' && action !== 'replace' && prior?.phase !== 'creating')) return [];
    if (kind.plan?.fetchesInCreate?.(asPlanned(spec))) return { type: 'prepare', put, waitsFor: new Set([put]) };
    if (!kind.read.prepare) return [];
    // A reference to a declared object needs no wait, because that object has a preparation of its own.
    const origins = (kind.read.preparedFrom ?? [])
      .filter((field) => hasUnknown(spec[field]) && !referencesIn(spec[field]).some(({ address }) => address))
      .flatMap((field) => desired.readBy(String(field)));
    return { type: 'prepare', put, waitsFor: new Set(origins.flatMap((address) => puts.get(address) ?? [])) };
  });
}

const waits = ({ waitsFor }: Preparation) => waitsFor.size > 0;

/** Returns a function that lists the deletes of the working objects whose replacements need what `put` makes. */
function dependentDeletes(operations: readonly Operation[]): (put: Put) => Remove[] {
  const dependents = new Map<string, string[]>();
  for (const operation of operations) {
    if (operation.type !== 'put') continue;
    for (const other of operation.decision.desired.dependencies.keys()) append(dependents, other, operation.address);
  }
  const deletes = groupBy(
    operations
      .filter((operation) => operation.type === 'remove')
      .filter(({ removal }) => removal?.action === 'delete' && removal.record.everReady && !removal.record.deleting),
    ({ address }) => address,
  );
  return (put) =>
    [...reachable([put.address], (address) => dependents.get(address) ?? [])].flatMap((at) => deletes.get(at) ?? []);
}

/**
 * A resource that gives an image's `source` is changed while the old image and its machines are still there. Their
 * stored edges would have them deleted first, so the edges that are only for ordering are dropped.
 */
export function changeOriginsBeforeDeletes(graph: OperationGraph): void {
  const operations = graph.operations();
  const waiting = preparationsOf(operations).filter(waits);
  if (waiting.length === 0) return;
  const deletesFor = dependentDeletes(operations);
  const keys = new Map([...graph.removes].map(([key, remove]) => [remove, key]));
  const held = reachable(
    waiting.flatMap(({ put }) => deletesFor(put).flatMap((remove) => keys.get(remove) ?? [])),
    (key) => [...graph.dependenciesOf(key)].filter((other) => graph.refersTo(key, other)),
  );
  reachable(
    waiting.flatMap(({ waitsFor }) => [...waitsFor]),
    (operation) => {
      const key = (operation.type === 'remove' ? keys.get(operation) : operation.decision.prior?.key) ?? '';
      for (const dependent of graph.dependentsOf(key)) {
        const remove = graph.removes.get(dependent);
        if (remove && held.has(dependent) && !graph.refersTo(dependent, key)) operation.waitsFor.delete(remove);
      }
      return operation.waitsFor;
    },
  );
}

export interface Gates {
  readonly preparations: readonly Preparation[];
  /** The operations that some preparation waits for, each with the waiting preparations that it must still follow. */
  readonly ahead: ReadonlyMap<Operation, readonly Preparation[]>;
  /** Deletes that cannot follow a preparation which their replacement needs, because it waits for them. */
  readonly conflicts: readonly { readonly put: Put; readonly remove: Remove }[];
}

/** Deletes follow all preparations, except those deletes that a preparation itself waits for. Pure. */
export function gatesOf(operations: readonly Operation[]): Gates {
  const preparations = preparationsOf(operations);
  const waiting = preparations.filter(waits);
  const roots = waiting.flatMap(({ waitsFor }) => [...waitsFor]);
  const ahead = new Map([...reachable(roots, ({ waitsFor }) => waitsFor)].map((item) => [item, [] as Preparation[]]));
  const conflicts: Gates['conflicts'][number][] = [];
  if (waiting.length === 0) return { preparations, ahead, conflicts };
  const deletesFor = dependentDeletes(operations);
  for (const preparation of waiting) {
    const { put } = preparation;
    const before = reachable<Operation | Preparation>([preparation], (task) => [
      ...task.waitsFor,
      ...((task.type !== 'prepare' && ahead.get(task)) || []),
    ]);
    for (const remove of deletesFor(put)) {
      if (before.has(remove)) conflicts.push({ put, remove });
      else ahead.get(remove)?.push(preparation);
    }
  }
  return { preparations, ahead, conflicts };
}

/** A create that does its own fetching gets only a warning, since no edit to its image could change the order. */
export function reportUnpreparedDeletes(operations: readonly Operation[], diagnostics: Diagnostics): void {
  for (const [put, [first]] of groupBy(gatesOf(operations).conflicts, ({ put }) => put)) {
    const { kind, spec, placeOf } = put.decision.desired;
    const message = `${first?.remove.address} must be deleted before the image of ${put.address} can be fetched`;
    const field = kind.read.preparedFrom?.find((name) => hasUnknown(spec[name]));
    if (field === undefined) {
      const remedy = 'If the fetch fails, it stays deleted. Check the image before you approve.';
      diagnostics.add({ severity: 'warning', message, place: placeOf([]), remedy, address: put.address });
    } else {
      const remedy = `Give ${field} a value that is known at plan, or set create_before_destroy on what it reads.`;
      diagnostics.error(message, placeOf([field]), remedy, put.address);
    }
  }
}
