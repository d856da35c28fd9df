import { describeWithLab } from '../../support/lab.ts';
import { floatingIp, port, router } from './samples/neutron.ts';
import { server, serverOnVolume } from './samples/nova.ts';
import { conformanceOf } from './suites/conformance.ts';

await describeWithLab('openstack', 'OpenStack conformance of the kinds that take minutes', (lab) => {
  conformanceOf(lab, [port, router, floatingIp, server, serverOnVolume]);
});
