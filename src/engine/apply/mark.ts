import type { StoredObject } from '../../state/records.ts';
import type { StepRunner } from './step-runner.ts';

/** Whether the mark on the host has another address than the record, as after a move or an import. */
export function hasStaleMark({ id, address, markedAddress }: StoredObject): boolean {
  return id !== undefined && address !== markedAddress;
}

export async function rewriteMark(runner: StepRunner): Promise<void> {
  const { id = '', spec, address } = runner.record;
  if (!hasStaleMark(runner.record)) return;
  await runner.perform(
    'update',
    () => ({ id, spec }),
    (context) => runner.kind.write.rewriteMark?.(context),
  );
  await runner.save({ markedAddress: address });
}
