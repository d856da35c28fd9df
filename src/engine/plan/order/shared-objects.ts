/** The order between a shared object and its `users`, which may hold it without referring to it. */
import { reachable } from '../../../util/graph.ts';
import type { Reconciled } from '../../records/reconcile-records.ts';
import { observationOf } from '../../records/refresh.ts';
import type { Operation, Put } from './operations.ts';

/** A late delete waits for the machines that use the object, such as those that keep an old network during a roll. */
export function deleteSharedObjectsAfterUsers(operations: readonly Operation[], { presenceByKey }: Reconciled): void {
  const puts = operations.filter((operation) => operation.type === 'put');
  const putsById = new Map(puts.map((put) => [put.decision.prior?.id, put]));
  const early = reachable<Operation>(puts, ({ waitsFor }) => waitsFor);
  for (const operation of operations) {
    if (operation.type !== 'remove' || !operation.removal || early.has(operation)) continue;
    for (const { id } of observationOf(presenceByKey.get(operation.removal.record.key))?.users ?? []) {
      const put = putsById.get(id);
      if (put) operation.waitsFor.add(put);
    }
  }
}

/**
 * Returns the detaches of the shared objects whose change restarts this machine. Such a detach disrupts all the object's
 * users together, so `rolling` must count it as work on each of them.
 */
export function sharedDetaches({ decision: { prior }, waitsFor }: Put): Operation[] {
  return [...waitsFor]
    .filter((shared) => shared.type === 'put' && shared.decision.usersToRestart?.includes(prior?.id ?? ''))
    .flatMap((shared) => [...shared.waitsFor].filter(({ type }) => type === 'detach'));
}
