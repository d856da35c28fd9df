import { expect, test } from 'vitest';
import type { CommitSeam } from '../../fixtures/in-process.ts';
import { simulate } from '../../fixtures/sim/simulate.ts';

/** This timeout only catches a hang. It is long because the work takes many times longer on a loaded machine. */
const patient = { timeout: 15 * 60_000 };
const seed = 20_261_225;

test('random edits, reverts, faults and crashes always converge', patient, async () => {
  await expect(simulate({ runs: 400, seed })).resolves.toBeUndefined();
});

test(
  'with undo on, undoing every run gives back every marker, and emptying the trash leaves nothing',
  patient,
  async () => {
    await expect(simulate({ runs: 120, seed, undo: true })).resolves.toBeUndefined();
  },
);

test('the simulation fails when the intent commit is removed', patient, async () => {
  const tamper: CommitSeam = async (commit, write) => (commit.journal?.event === 'started' ? undefined : write());
  await expect(simulate({ runs: 400, seed, shrink: false, tamper })).rejects.toThrow(
    /leaked or were doubled|already exists/,
  );
});

test('with keep_data, renames and moves leave one machine with the newest data', patient, async () => {
  await expect(simulate({ runs: 60, seed, moves: true })).resolves.toBeUndefined();
});

test('the simulation of moves fails when a takeover is not recorded beforehand', patient, async () => {
  const tamper: CommitSeam = (commit, write) => {
    Object.assign(commit, { put: commit.put?.map(({ awaitsTakeover, ...record }) => record) });
    return write();
  };
  await expect(simulate({ runs: 2000, seed, moves: true, shrink: false, tamper })).rejects.toThrow(
    /stale|both copies run|is in use by db/,
  );
});
