import { test } from 'vitest';
import { startsAfterLock } from './locked-clone.ts';
import { describeOnSimulator } from './support.ts';

await describeOnSimulator('oVirt locks', (lab, open) => {
  test('a clone whose disk is locked for 30 s starts, and keeps its boot disk', () =>
    startsAfterLock(lab, open, 30_000));
});
