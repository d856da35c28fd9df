import type { Observation } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { sleep } from '../../util/wait.ts';
import { compare } from '../desired/compare.ts';
import type { Desired } from '../desired/desired.ts';
import { secrecyOf } from '../desired/stored-form.ts';
import { type ShownField, showField } from '../plan/show-field.ts';
import { withObservation } from '../records/reconcile-records.ts';
import { OBSERVE_RETRY_MS, type StepRunner } from './step-runner.ts';

const MOST_CHARACTERS = 80;

function describe({ path, before, after, sensitive }: ShownField): string {
  const [has, wanted] = [before, after].map((value) => (value === null ? 'no value' : JSON.stringify(value)));
  const isShown = !sensitive && `${has}${wanted}`.length <= MOST_CHARACTERS;
  return isShown ? `${path} (it has ${has}, not ${wanted})` : path;
}

/**
 * Fails if the host has not taken a value of the finished create or update, since every later plan would ask for it
 * again. It waits a little, because some hosts show a change only a moment after they have confirmed it.
 */
export async function readBack(
  runner: StepRunner,
  desired: Desired,
  former: StoredObject,
  first: Observation,
): Promise<void> {
  const differences = (seen: Observation) => compare(desired, runner.record, seen).changes;
  let changes = differences(first);
  for (const pauseMs of OBSERVE_RETRY_MS) {
    if (changes.length === 0) return;
    await sleep(pauseMs, runner.run.signal);
    const seen = await runner.observeAfterChange();
    changes = differences(seen);
    await runner.save(withObservation(runner.record, seen));
  }
  if (changes.length === 0) return;
  // The value that the host has kept may have been a secret.
  await runner.save(secrecyOf(desired, former, () => true));
  const fields = changes.map((change) => describe(showField(runner.kind, change, { wanted: desired, former })));
  throw new UserError(
    `the host did not take ${[...new Set(fields)].join(', ')}`,
    'The rest is applied. Write a value that the host takes, or list the field in lifecycle.ignore_changes.',
  );
}
