/** Deletes what has expired in the trash, before a plan's own operations. */
import type { Diagnostic } from '../../../model/diagnostic.ts';
import type { Extra } from '../../../sdk/index.ts';
import { removalsIn } from '../../plan/order/operations.ts';
import type { Plan } from '../../plan/plan.ts';
import type { Executor } from '../executor.ts';

/** What was on each object when it was kept goes with it. What somebody has added since does not. */
export function extrasAtKeeping({ expiry }: Plan): [key: string, extras: Extra[]][] {
  return removalsIn(expiry).map(({ record }) => [record.key, record.kept?.extras?.map((what) => ({ what })) ?? []]);
}

/** A failure is only a warning, since the manifest did not ask for this work. */
export async function expire(executor: Executor, { expiry }: Plan): Promise<{ count: number; warnings: Diagnostic[] }> {
  await executor.executeAll(expiry);
  const warnings = executor.reporter.failures
    .filter(({ interrupted }) => !interrupted)
    .map(({ address, message }): Diagnostic => {
      const remedy = '"vmctl trash empty" shows what would go with it.';
      return { severity: 'warning', address, message: `it has expired in the trash, but stays: ${message}`, remedy };
    });
  return { count: removalsIn([...executor.finished]).length, warnings };
}
