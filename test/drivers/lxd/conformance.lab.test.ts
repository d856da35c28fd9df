import { describe } from 'vitest';
import { Case, conformance } from '../../support/conformance.ts';
import { EVERY_CHANGE } from '../../support/conformance-case.ts';
import { changeOfCourse } from '../../support/conformance-course.ts';
import { describeWithLab } from '../../support/lab.ts';
import { attachedSamples } from './attached-samples.ts';
import { overHttps, platform, samples } from './samples.ts';

await describeWithLab('lxd', 'LXD conformance', (lab) => {
  describe('over the socket', () => {
    for (const sample of samples) conformance(lab, platform, sample);
  });
  for (const sample of attachedSamples.filter(({ sampledChanges }) => EVERY_CHANGE || sampledChanges))
    describe(sample.title, () => changeOfCourse(() => new Case(lab, platform, sample).open(), lab, sample));
  // The socket and HTTPS differ most in uploads. https.slow.test.ts covers every kind.
  describe('over HTTPS', () => {
    for (const sample of samples.filter(({ kind }) => kind === 'lxd.image'))
      conformance(lab, platform, overHttps(sample));
  });
});
