import { inventory } from '../../../fixtures/labs/libvirt/witness.ts';
import { undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { stoppedDomain } from './undo-samples.ts';

await describeWithLab('libvirt', 'undo on libvirt', (lab) =>
  undoConformance(lab, { inventory, crashSample: 2 }, stoppedDomain),
);
