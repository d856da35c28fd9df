import { describeWithLab } from '../../support/lab.ts';
import { otherPeople, takeover } from './suites/other-people.ts';
import { truePlans } from './suites/true-plans.ts';

await describeWithLab('openstack', 'OpenStack objects that other people use too', (lab) => {
  takeover(lab, true);
  otherPeople(lab);
  truePlans(lab);
});
