import { describe } from 'vitest';
import { inventory } from '../../fixtures/labs/lxd/witness.ts';
import { conformance } from '../support/conformance.ts';
import { describeWithLab } from '../support/lab.ts';
import { samples } from './samples.ts';

const platform = { inventory, crashSample: 1 };
const overHttps = process.env.VMCTL_ALL_CRASH_POINTS ? samples : samples.filter(({ kind }) => kind === 'lxd.image');

await describeWithLab('lxd', 'LXD conformance', (lab) => {
  describe('over the socket', () => {
    for (const sample of samples) conformance(lab, platform, sample);
  });
  describe('over HTTPS', () => {
    for (const sample of overHttps)
      conformance(lab, platform, { ...sample, providers: () => ({ lxd: { remote: 'lab' } }) });
  });
});
