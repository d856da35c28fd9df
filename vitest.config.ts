import { defineConfig } from 'vitest/config';

const MINUTE_MS = 60_000;
const LAB = 'test/**/*.lab.test.ts';
const SLOW = 'test/**/*.slow.test.ts';
const patient = { testTimeout: 10 * MINUTE_MS, hookTimeout: 10 * MINUTE_MS };

export default defineConfig({
  test: {
    // One more than CI has cores, since suites also wait for their daemons.
    maxWorkers: 3,
    projects: [
      { test: { name: 'fast', include: ['test/**/*.test.ts'], exclude: [LAB, SLOW], testTimeout: 2 * MINUTE_MS } },
      { test: { name: 'lab', include: [LAB], ...patient } },
      {
        test: {
          name: 'slow',
          include: [SLOW, 'test/**/conformance*.lab.test.ts'],
          env: { VMCTL_ALL_CRASH_POINTS: process.env.VMCTL_ALL_CRASH_POINTS ?? '1' },
          ...patient,
          testTimeout: 60 * MINUTE_MS,
        },
      },
    ],
  },
});
