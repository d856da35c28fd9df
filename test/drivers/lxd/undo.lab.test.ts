import { test } from 'vitest';
import { undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { expectBackFromDeadImage } from './dead-image.ts';
import { platform } from './samples.ts';
import { plainInstance } from './undo-samples.ts';

await describeWithLab('lxd', 'undo on real LXD', (lab) => {
  undoConformance(lab, platform, plainInstance);

  test('a container that is replaced by a dead image comes back by itself, and still has its file', () =>
    expectBackFromDeadImage(
      lab,
      /waiting for an address/,
      "trap 'exit 0' PWR; while :; do sleep 1000 & wait $!; done",
    ));
});
