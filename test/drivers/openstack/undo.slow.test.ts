import { describeWithLab } from '../../support/lab.ts';
import { snapshots } from './suites/snapshots.ts';
import { undoAtLength } from './suites/undo.ts';

await describeWithLab('openstack', 'OpenStack undo and snapshots', (lab) => {
  undoAtLength(lab);
  snapshots(lab);
});
