import { expect, test } from 'vitest';
import { loadArena } from '../../fixtures/chaos/arena.ts';
import { runChaos } from '../../fixtures/chaos/chaos.ts';
import { describeWithLab } from './lab.ts';

export function describeChaos(name: string, kills: number, restarts = 0) {
  return describeWithLab(name, `${name} chaos`, (lab) => {
    test('real kills leave nothing untracked, doubled, half-made or lost', async () => {
      const tally = await runChaos(await loadArena(name), lab, { kills, restarts, seed: 1 });
      expect(tally.failures()).toEqual([]);
      expect(tally).toMatchObject({ kills, restarts });
    });
  });
}
