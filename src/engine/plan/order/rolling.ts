import { compareAddresses } from '../../../model/address.ts';
import type { Diagnostics } from '../../../model/diagnostic.ts';
import { reachable } from '../../../util/graph.ts';
import { groupBy } from '../../../util/json.ts';
import { declarationOf } from '../../desired/addresses.ts';
import type { Decision } from '../decide.ts';
import type { Operation, Put } from './operations.ts';
import { sharedDetaches } from './shared-objects.ts';

/** One instance of a rolling resource: its own put, and all the operations on it and on its owned parts. */
interface RollingInstance {
  readonly put: Put;
  readonly work: readonly Operation[];
}

function ownerOf(operation: Operation): string {
  const subject = operation.type === 'remove' ? operation.removal?.record : operation.decision.desired;
  return subject?.owner ?? operation.address;
}

function isDisruptive(operation: Operation): boolean {
  if (operation.type !== 'put') return operation.type !== 'remove';
  const { action, impact } = operation.decision;
  return action === 'replace' || impact === 'restart' || impact === 'data-loss';
}

function isNewOrUnfinished({ action, prior }: Decision): boolean {
  return action !== 'keep' && (prior?.phase !== 'ready' || !!prior.deleting || !!prior.unfinished);
}

/**
 * Whether the plan disrupts an instance that may be in service. An unfinished one may be, as after a failed provision
 * step.
 */
function needsBatch({ put, work }: RollingInstance): boolean {
  const { prior } = put.decision;
  return !!prior?.everReady && !prior.deleting && work.some(isDisruptive);
}

function takesSomethingDown(operation: Operation): boolean {
  return operation.type === 'remove' ? operation.removal !== undefined : isDisruptive(operation);
}

/** Keeps the order, except that an instance comes after any that must give up its name or address to it. */
function holdersFirst(instances: readonly RollingInstance[]): RollingInstance[] {
  const byWork = new Map(instances.flatMap((instance) => instance.work.map((item) => [item, instance])));
  const visited = new Set<RollingInstance>();
  const visit = (instance: RollingInstance | undefined): RollingInstance[] => {
    if (!instance || visited.has(instance)) return [];
    visited.add(instance);
    return [...[...instance.put.waitsFor].flatMap((awaited) => visit(byWork.get(awaited))), instance];
  };
  return instances.flatMap(visit);
}

/**
 * Batch 0 has the new and unfinished instances that can be worked on without disruption. In the later batches,
 * unfinished instances come first, so that a second apply fixes them before it touches a healthy one.
 */
function batchesOf(instances: readonly RollingInstance[], size: number): RollingInstance[][] {
  const rank = ({ put }: RollingInstance) => (isNewOrUnfinished(put.decision) ? 0 : 1);
  const serving = holdersFirst(
    instances.filter(needsBatch).sort((a, b) => rank(a) - rank(b) || compareAddresses(a.put.address, b.put.address)),
  );
  const batches = [instances.filter((instance) => isNewOrUnfinished(instance.put.decision) && !needsBatch(instance))];
  for (let at = 0; at < serving.length; at += size) batches.push(serving.slice(at, at + size));
  return batches;
}

/**
 * Makes each batch wait for the puts of the batch before it. Reports an error if an earlier batch would take down a
 * later one's instance.
 */
function chainBatches(batches: readonly RollingInstance[][], diagnostics: Diagnostics): void {
  // The operations that earlier batches need. They are never made to wait, so no cycle can arise.
  const needed = new Set<Operation>();
  let previousBatch: Put[] = [];
  for (const [at, batch] of batches.entries()) {
    const early = batch.find(({ work }) => work.some((item) => needed.has(item) && takesSomethingDown(item)));
    if (early && at > 1) {
      diagnostics.error(
        `rolling cannot be kept: ${declarationOf(early.put.address)} shares something whose replacement takes all its instances down together`,
        early.put.decision.desired.placeOf([]),
        'Give what is replaced a new name, so that old and new can stand side by side, or remove rolling for this change.',
        early.put.address,
      );
      return;
    }
    // Start from the puts and detaches. A delete that none of them needs is late, and already waits for its put.
    const added = new Set(
      batch.flatMap(({ work }) => work).filter((item) => item.type !== 'remove' && !needed.has(item)),
    );
    for (const item of added) for (const awaited of item.waitsFor) if (!needed.has(awaited)) added.add(awaited);
    for (const item of added) needed.add(item);
    const own = new Set(batch.flatMap(({ work }) => work));
    for (const item of added) {
      if (own.has(item) || takesSomethingDown(item)) for (const put of previousBatch) item.waitsFor.add(put);
    }
    if (batch.length > 0) previousBatch = batch.map(({ put }) => put);
  }
}

/**
 * Keeps an instance of the first batch in service until its replacement's dependencies are ready, except for those that
 * need it deleted first.
 */
function postponeDeletes({ put, work }: RollingInstance): void {
  for (const awaited of put.waitsFor) {
    if (work.includes(awaited)) continue;
    const before = reachable([awaited], ({ waitsFor }) => waitsFor);
    for (const item of work) if (item.type !== 'put' && !before.has(item)) item.waitsFor.add(awaited);
  }
}

/** `lifecycle.rolling`: makes each batch of instances wait until the one before it is ready. */
export function addRollingOrder(operations: readonly Operation[], diagnostics: Diagnostics): void {
  const rolling = operations.filter(
    (item): item is Put =>
      item.type === 'put' && !item.decision.desired.owner && item.decision.desired.lifecycle.rolling !== undefined,
  );
  if (rolling.length === 0) return;
  const byOwner = groupBy(operations, ownerOf);
  const firstBatches: RollingInstance[] = [];
  for (const puts of groupBy(rolling, ({ address }) => declarationOf(address)).values()) {
    const size = puts.reduce(
      (least, { decision }) => Math.min(least, decision.desired.lifecycle.rolling ?? 1),
      Infinity,
    );
    const instances = puts.map((put) => ({ put, work: [...(byOwner.get(put.address) ?? []), ...sharedDetaches(put)] }));
    const batches = batchesOf(instances, size);
    chainBatches(batches, diagnostics);
    firstBatches.push(...(batches[1] ?? []));
  }
  for (const instance of firstBatches) postponeDeletes(instance);
}
