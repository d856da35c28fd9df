import { snapshotConformance, undoConformance } from '../../support/conformance-undo.ts';
import { describeWithLab } from '../../support/lab.ts';
import { keptServer, keptServerOnVolume, keptVolume, platform } from './samples/undo.ts';

await describeWithLab('openstack', 'OpenStack conformance of undo and snapshots', (lab) => {
  for (const sample of [keptVolume, keptServer, keptServerOnVolume]) undoConformance(lab, platform, sample);
  for (const sample of [keptServer, keptServerOnVolume]) snapshotConformance(lab, platform, sample);
});
