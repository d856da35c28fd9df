import { compareAddresses } from '../../../model/address.ts';
import type { Diagnostics } from '../../../model/diagnostic.ts';
import { reachable } from '../../../util/graph.ts';
import { groupBy } from '../../../util/json.ts';
import { declarationOf } from '../../desired/addresses.ts';
import type { Decision } from '../decide.ts';
import type { Operation, Put } from './operations.ts';

/** One instance: the put of the resource itself, and all the work on it and on its parts. */
interface Member {
  readonly put: Put;
  readonly work: readonly Operation[];
}

function ownerOf(operation: Operation): string {
  const part = operation.type === 'remove' ? operation.removal?.object : operation.decision.desired;
  return part?.owner ?? operation.address;
}

function isDisruptive(operation: Operation): boolean {
  if (operation.type !== 'put') return operation.type === 'detach';
  const { action, impact } = operation.decision;
  return action === 'replace' || impact === 'restart' || impact === 'data-loss';
}

/** New, or left unfinished by an earlier run. */
function isAmiss({ action, prior }: Decision): boolean {
  return action !== 'keep' && (prior?.phase !== 'ready' || !!prior.deleting || !!prior.unfinished);
}

/** An instance that is amiss may well be serving, as after a failed provision step. */
function needsItsTurn({ put, work }: Member): boolean {
  const { prior } = put.decision;
  return !!prior?.everReady && !prior.deleting && work.some(isDisruptive);
}

function takesSomethingDown(operation: Operation): boolean {
  return operation.type === 'remove' ? operation.removal !== undefined : isDisruptive(operation);
}

/** What is amiss comes first, so a second try mends that before it touches anything else. Batch 0 disturbs nobody. */
function batchesOf(members: readonly Member[], size: number): Member[][] {
  const rank = ({ put }: Member) => (isAmiss(put.decision) ? 0 : 1);
  const serving = members
    .filter(needsItsTurn)
    .sort((a, b) => rank(a) - rank(b) || compareAddresses(a.put.address, b.put.address));
  const batches = [members.filter((member) => isAmiss(member.put.decision) && !needsItsTurn(member))];
  for (let at = 0; at < serving.length; at += size) batches.push(serving.slice(at, at + size));
  return batches;
}

function roll(batches: readonly Member[][], diagnostics: Diagnostics): void {
  // Only work that no earlier batch needs is made to wait, so no cycle can arise.
  const needed = new Set<Operation>();
  let gate: Put[] = [];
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
    // A delete that no put waits for follows its put as it is.
    const fresh = new Set(
      batch.flatMap(({ work }) => work).filter((item) => item.type !== 'remove' && !needed.has(item)),
    );
    for (const item of fresh) for (const awaited of item.waitsFor) if (!needed.has(awaited)) fresh.add(awaited);
    for (const item of fresh) needed.add(item);
    const own = new Set(batch.flatMap(({ work }) => work));
    for (const item of fresh) {
      if (own.has(item) || takesSomethingDown(item)) for (const put of gate) item.waitsFor.add(put);
    }
    if (batch.length > 0) gate = batch.map(({ put }) => put);
  }
}

/** An instance serves until all that its replacement needs is there, unless that needs it gone. */
function postponeDeletes({ put, work }: Member): void {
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
  const first: Member[] = [];
  for (const puts of groupBy(rolling, ({ address }) => declarationOf(address)).values()) {
    const size = puts.reduce(
      (least, { decision }) => Math.min(least, decision.desired.lifecycle.rolling ?? 1),
      Infinity,
    );
    const members = puts.map((put) => ({ put, work: byOwner.get(put.address) ?? [] }));
    const batches = batchesOf(members, size);
    roll(batches, diagnostics);
    first.push(...(batches[1] ?? []));
  }
  for (const member of first) postponeDeletes(member);
}
