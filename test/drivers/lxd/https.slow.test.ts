import { conformance } from '../../support/conformance.ts';
import { describeWithLab } from '../../support/lab.ts';
import { overHttps, platform, samples } from './samples.ts';

await describeWithLab('lxd', 'LXD conformance over HTTPS', (lab) => {
  for (const sample of samples) conformance(lab, platform, overHttps(sample));
});
