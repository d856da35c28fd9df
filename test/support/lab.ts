import { afterAll, beforeAll, describe, onTestFinished } from 'vitest';
import { loadLab, obstacleTo, type RunningLab, startLab } from '../../fixtures/labs/labs.ts';
import type { Environment } from '../../fixtures/process.ts';
import { Project } from '../../fixtures/project.ts';

/** A suite with a lab of its own. `lab` is filled in before its first test. */
export async function describeWithLab(name: string, title: string, suite: (lab: RunningLab) => void) {
  const obstacle = obstacleTo(await loadLab(name));
  describe.skipIf(obstacle)(obstacle ? `${title} (skipped: ${obstacle})` : title, () => {
    const lab = {} as RunningLab;
    beforeAll(async () => {
      Object.assign(lab, await startLab(name));
    });
    afterAll(() => lab.stop?.());
    suite(lab);
  });
}

/** A project that is removed when the test ends. */
export function newProject(env: Environment = {}): Project {
  const project = new Project(env);
  onTestFinished(() => project.remove());
  return project;
}
