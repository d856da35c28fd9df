import { describeWithLab } from '../../support/lab.ts';
import { network, securityGroup, subnet } from './samples/neutron.ts';
import { flavor, keypair, serverGroup } from './samples/nova.ts';
import { image, volume } from './samples/storage.ts';
import { conformanceOf } from './suites/conformance.ts';

await describeWithLab('openstack', 'OpenStack conformance', (lab) => {
  conformanceOf(lab, [network, subnet, securityGroup, keypair, serverGroup, flavor, image, volume]);
});
