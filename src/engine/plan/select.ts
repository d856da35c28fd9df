import { isWithin } from '../../model/address.ts';
import { reachable } from '../../util/graph.ts';
import { append, groupBy } from '../../util/json.ts';
import type { Operation } from './order/operations.ts';

function isWork(operation: Operation): boolean {
  return operation.type !== 'remove' || operation.removal !== undefined;
}

function followersOf(operations: readonly Operation[]): Map<Operation, Operation[]> {
  const followers = new Map<Operation, Operation[]>();
  for (const operation of operations) for (const awaited of operation.waitsFor) append(followers, awaited, operation);
  return followers;
}

function within(operations: readonly Operation[], scopes: readonly string[]): Operation[] {
  return operations.filter(({ address }) => scopes.some((scope) => isWithin(address, scope)));
}

/** The work at one address stands or falls together: half a replacement is never planned. */
function closure(
  operations: readonly Operation[],
  roots: Operation[],
  next: (operation: Operation) => Iterable<Operation>,
) {
  const atAddress = groupBy(operations.filter(isWork), ({ address }) => address);
  return reachable(roots, (operation) => [
    ...next(operation),
    ...(isWork(operation) ? (atAddress.get(operation.address) ?? []) : []),
  ]);
}

/** `--target`: the named work, and all that it needs. */
export function keepOnly(operations: readonly Operation[], scopes: readonly string[]): readonly Operation[] {
  if (scopes.length === 0) return operations;
  const kept = closure(operations, within(operations, scopes).filter(isWork), ({ waitsFor }) => waitsFor);
  return operations.filter((operation) => kept.has(operation));
}

/** Drops `roots`, and all that needs them. */
export function leaveOut(operations: readonly Operation[], roots: Operation[]): readonly Operation[] {
  if (roots.length === 0) return operations;
  const followers = followersOf(operations);
  const dropped = closure(operations, roots, (operation) => followers.get(operation) ?? []);
  return operations.filter((operation) => !dropped.has(operation));
}

/** `--exclude`. */
export function exclude(operations: readonly Operation[], scopes: readonly string[]): readonly Operation[] {
  return leaveOut(operations, within(operations, scopes));
}
