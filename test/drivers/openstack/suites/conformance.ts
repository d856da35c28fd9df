import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { inventory } from '../../../../fixtures/labs/openstack/sdk.ts';
import { conformance } from '../../../support/conformance.ts';
import type { OpenStackSample } from '../samples/sample.ts';

export function conformanceOf(lab: RunningLab, samples: readonly OpenStackSample[]) {
  for (const sample of samples) {
    // A simulated crash leaves no call in flight, so there is little to wait for.
    const openstack = { settle_time: '1s', cloud: sample.kind === 'openstack.flavor' ? 'lab-admin' : 'lab' };
    const platform = { inventory: () => inventory(lab, ...sample.collections), crashSample: 1 };
    conformance(lab, platform, { ...sample, providers: () => ({ openstack }) });
  }
}
