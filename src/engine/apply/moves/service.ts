/** Gives a machine back the power and the autostart that a move has taken from it. */
import type { Observation } from '../../../sdk/index.ts';
import type { JsonObject } from '../../../util/json.ts';
import { specAsSeen } from '../../desired/compare.ts';
import { withObservation } from '../../records/reconcile-records.ts';
import type { StepRunner } from '../step-runner.ts';

/** The fields that `standDown` may change, as they were before it. */
export function serviceOf({ values, power }: Observation): JsonObject {
  return {
    running: power === 'running',
    ...(typeof values.autostart === 'boolean' && { autostart: values.autostart }),
  };
}

/** Leaves all else as the host has it. */
export async function putBackInService(runner: StepRunner, before: Observation): Promise<void> {
  const seen = await runner.observeAfterChange();
  const values = serviceOf(before);
  const fields = Object.keys(values);
  const isChanged = (field: string) => seen.values[field] !== values[field] && (field !== 'running' || values.running);
  const changes = fields.filter(isChanged).map((field) => ({ path: [field], effect: 'live' as const }));
  // `standDown` may also have left something that no field shows.
  if (changes.length === 0 && (!seen.unfinished || before.unfinished)) return;
  const spec: JsonObject = {
    ...(specAsSeen(runner.kind, runner.record, seen) as JsonObject),
    ...Object.fromEntries(changes.map(({ path: [field = ''] }) => [field, values[field]])),
  };
  await runner.perform(
    'update',
    () => ({
      ...{ id: seen.id, spec, changes, formerSpecs: [spec], restartDue: false, usersToRestart: [] },
      seen: { ...seen, unfinished: undefined },
      changed: (...asked: (string | number)[]) => changes.some(({ path }) => asked.includes(path[0] ?? '')),
    }),
    (context) => runner.kind.write.update?.(context),
  );
  await runner.save(withObservation(runner.record, await runner.observeAfterChange()));
}
