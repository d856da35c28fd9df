import { type Diagnostic, type Diagnostics, toDiagnostic } from '../../model/diagnostic.ts';
import { messageOf } from '../../util/errors.ts';
import { groupBy } from '../../util/json.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import type { Operation } from './order/operations.ts';

/** Returns the operations whose object could not be read, each with its error. Warns of those that are hidden. */
export function findUnreachable(
  operations: readonly Operation[],
  { presenceByKey }: Reconciled,
  diagnostics: Diagnostics,
): Map<Operation, unknown> {
  const unreachable = new Map<Operation, unknown>();
  for (const operation of operations) {
    const record = operation.type === 'remove' ? operation.removal?.record : operation.decision.prior;
    const restored = operation.type === 'put' ? operation.decision.restore?.prior : undefined;
    const presences = [record, restored].map((one) => presenceByKey.get(one?.key ?? ''));
    const presence = presences.find((one) => one?.state === 'failed') ?? presences[0];
    if (presence?.state === 'failed') unreachable.set(operation, presence.error);
    if (presence?.state === 'hidden') {
      const message = `it could not be compared with the host: ${presence.why}`;
      diagnostics.add({ severity: 'warning', message, address: operation.address });
    }
  }
  return unreachable;
}

/** One error for each cause, however many resources it affects. */
export function reportUnreachable(failures: ReadonlyMap<Operation, unknown>): Diagnostic[] {
  return [...groupBy(failures, ([, error]) => messageOf(error)).values()].map((group) => {
    const addresses = [...new Set(group.map(([{ address }]) => address))];
    const more = addresses.length > 3 ? ` and ${addresses.length - 3} more` : '';
    return toDiagnostic(group[0]?.[1], addresses.slice(0, 3).join(', ') + more);
  });
}
