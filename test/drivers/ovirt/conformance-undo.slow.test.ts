import { beforeAll } from 'vitest';
import { inventory, reset } from '../../../fixtures/labs/ovirt/witness.ts';
import { snapshotConformance, undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { vmOnOwnDisks, volume } from './undo-samples.ts';

const platform = { inventory, crashSample: 2 };

for (const version of ['4.3', '4.5']) {
  await describeWithLab('ovirt', `undo on simulated oVirt ${version}`, (lab) => {
    beforeAll(() => reset(lab, { version, taskMs: 3, cloneLockMs: 3 }));
    undoConformance(lab, platform, volume);
    undoConformance(lab, platform, vmOnOwnDisks);
    snapshotConformance(lab, platform, vmOnOwnDisks);
  });
}
