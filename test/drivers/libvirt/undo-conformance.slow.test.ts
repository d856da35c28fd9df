import { inventory } from '../../../fixtures/labs/libvirt/witness.ts';
import { snapshotConformance, undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { blankVolume, overlayVolume, snapshottedDomain, stoppedDomain } from './undo-samples.ts';

const uefi = {
  ...stoppedDomain,
  title: 'libvirt.domain, with UEFI',
  fields: { ...stoppedDomain.fields, firmware: 'uefi' },
};

await describeWithLab('libvirt', 'undo on libvirt', (lab) => {
  const platform = { inventory, crashSample: 5 };
  for (const sample of [blankVolume, overlayVolume, uefi]) undoConformance(lab, platform, sample);
  snapshotConformance(lab, platform, snapshottedDomain);
});
