import { beforeAll } from 'vitest';
import { inventory, reset } from '../../../fixtures/labs/ovirt/witness.ts';
import { snapshotConformance, undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { thinVm } from './undo-samples.ts';

await describeWithLab('ovirt', 'undo on simulated oVirt', (lab) => {
  beforeAll(() => reset(lab, { taskMs: 3, cloneLockMs: 3 }));
  undoConformance(lab, { inventory, crashSample: 1 }, thinVm);
  snapshotConformance(lab, { inventory, crashSample: 1 }, thinVm);
});
