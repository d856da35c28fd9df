import { moveConformance } from '../../../support/conformance-move.ts';
import { describeWithLab, describeWithLabs } from '../../../support/lab.ts';
import { anotherPool, anotherProject, anotherServer, swap } from './samples.ts';

await describeWithLab('lxd', 'on one real LXD', (lab) => {
  for (const sample of [swap, anotherPool, anotherProject]) moveConformance(sample(lab));
});

await describeWithLabs(['lxd', 'lxd'], 'between two real LXD servers', (one, two) =>
  moveConformance(anotherServer(one, two)),
);
