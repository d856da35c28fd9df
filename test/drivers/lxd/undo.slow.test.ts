import { expect, test } from 'vitest';
import { undoIn } from '../../../fixtures/in-process.ts';
import { query } from '../../../fixtures/labs/lxd/witness.ts';
import { Case, chooseCrashPoints } from '../../support/conformance-case.ts';
import { snapshotConformance, undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { boxMarker, platform } from './samples.ts';
import { identityOf } from './support.ts';
import { attachedInstance, plainInstance, stackWithSnapshots, volume } from './undo-samples.ts';

const SNAPSHOTS = ['instances/box/snapshots/clean', 'storage-pools/store/volumes/custom/data/snapshots/saved'];

await describeWithLab('lxd', 'undo on real LXD, at length', (lab) => {
  undoConformance(lab, platform, volume);
  undoConformance(lab, platform, attachedInstance);
  snapshotConformance(lab, platform, plainInstance);

  test('a crash at any step of a destroy, or of its undo, loses no declared snapshot, image or pool', async () => {
    const run = new Case(lab, platform, stackWithSnapshots);
    run.undo = { keep: '7d' };
    await (await run.open()).apply();
    await boxMarker.write(lab, '', 'precious');
    const dates = () => Promise.all(SNAPSHOTS.map(async (path) => (await query(lab, path)).created_at));
    const now = async () => [
      await run.inventory(),
      await identityOf(lab),
      await dates(),
      await boxMarker.holds(lab, '', 'precious'),
    ];
    const made = await now();
    const undo = async (when: string) => {
      await run.apply({}, undoIn);
      expect([await now(), (await run.plan()).changes], when).toEqual([made, []]);
    };
    const destroy = { destroy: true };
    const [ofDestroy, ofUndo] = [await run.findCrashPoints(destroy), await run.findCrashPoints({}, undoIn)];
    for (const point of chooseCrashPoints(ofDestroy, 2))
      await undo(JSON.stringify((await run.crash(point, destroy)).at(-1)));
    for (const point of chooseCrashPoints(ofUndo, 2)) {
      await run.apply(destroy);
      await undo(JSON.stringify((await run.crash(point, {}, undoIn)).at(-1)));
    }
  });
});
