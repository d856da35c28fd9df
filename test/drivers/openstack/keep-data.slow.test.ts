import { describeWithLab } from '../../support/lab.ts';
import { copies, keepingData } from './suites/keep-data.ts';

await describeWithLab('openstack', 'OpenStack', (lab) => {
  copies(lab);
  keepingData(lab);
});
