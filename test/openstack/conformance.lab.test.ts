import { describeWithLab } from '../support/lab.ts';
import { floatingIp, network, port, router, securityGroup, subnet } from './samples/neutron.ts';
import { flavor, keypair, server, serverGroup } from './samples/nova.ts';
import { image, volume } from './samples/storage.ts';
import { conformanceOf } from './suites/conformance.ts';

await describeWithLab('openstack', 'OpenStack conformance', (lab) => {
  conformanceOf(lab, [network, subnet, securityGroup, keypair, serverGroup, flavor, image, volume]);
  // Each of these takes minutes, so they are left to `npm run test:slow`.
  if (process.env.VMCTL_ALL_CRASH_POINTS) conformanceOf(lab, [port, router, floatingIp, server]);
});
