import { undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { platform } from './samples.ts';
import { plainInstance } from './undo-samples.ts';

await describeWithLab('lxd', 'undo on real LXD', (lab) => {
  undoConformance(lab, platform, plainInstance);
});
