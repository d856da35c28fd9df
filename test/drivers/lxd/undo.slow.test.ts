import { snapshotConformance, undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { platform } from './samples.ts';
import { attachedInstance, plainInstance, volume } from './undo-samples.ts';

await describeWithLab('lxd', 'undo on real LXD, at length', (lab) => {
  undoConformance(lab, platform, volume);
  undoConformance(lab, platform, attachedInstance);
  snapshotConformance(lab, platform, plainInstance);
});
