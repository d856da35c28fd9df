/** Shows that the simulation notices when a part of the engine is taken out. */

import { afterEach, expect, test, vi } from 'vitest';
import { simulate } from '../../fixtures/sim/simulate.ts';
import * as deciding from '../../src/engine/plan/decide.ts';
import * as restarting from '../../src/engine/plan/indirect-restarts.ts';
import * as revival from '../../src/engine/plan/revival.ts';
import * as reconciling from '../../src/engine/records/reconcile-records.ts';

/** This timeout only catches a hang. It is long because the work takes many times longer on a loaded machine. */
const patient = { timeout: 15 * 60_000 };
const seed = 20_261_225;

afterEach(() => void vi.restoreAllMocks());

/** Puts `broken` in the place of a function of the engine. It gets the real one first. */
function breaking(module, name, broken) {
  const real = module[name];
  return () => vi.spyOn(module, name).mockImplementation((...args) => broken(real, ...args));
}

const LOST = /was intact, but the revert lost it|the revert was refused/;

test.each([
  ['a deposed object never comes back', breaking(revival, 'deposedAt', () => []), LOST],
  [
    'a delete is never called off',
    breaking(revival, 'revived', (real, record, ...rest) => (record.deleting ? record : real(record, ...rest))),
    LOST,
  ],
  ['a deleted owner takes its parts along', breaking(revival, 'deletedAt', () => []), LOST],
  [
    'a delete is called off too late',
    breaking(reconciling, 'reconcileRecords', (real, refreshed, now) => {
      for (const { presence } of refreshed) delete presence.observation?.beingDeleted;
      return real(refreshed, now);
    }),
    /half-deleted/,
  ],
  [
    'an interrupted shutdown is forgotten',
    breaking(deciding, 'decide', (real, desired, prior, ...rest) => ({
      ...real(desired, prior, ...rest),
      ...(prior.intent?.step === 'shut down' && { restartDue: false }),
    })),
    /the power of|did not take running/,
  ],
  [
    'a change to a shared object restarts nothing',
    breaking(restarting, 'withIndirectRestarts', (_, decisions) => decisions),
    /not restarted for its link/,
  ],
  [
    'an interrupted create is planned without a look at the host',
    breaking(deciding, 'decide', (real, desired, prior, seen, ...rest) =>
      real(desired, prior, prior.phase === 'creating' ? undefined : seen, ...rest),
    ),
    /more than the plan announced/,
  ],
])('the simulation fails when %s', patient, async (_, breakEngine, failure) => {
  breakEngine();
  await expect(simulate({ runs: 5000, seed, shrink: false })).rejects.toThrow(failure);
});
