import { afterAll, beforeAll, describe, onTestFinished } from 'vitest';
import { loadLab, obstacleTo, type RunningLab, startLab } from '../../fixtures/labs/labs.ts';
import { Stranger } from '../../fixtures/labs/stranger.ts';
import type { Environment } from '../../fixtures/process.ts';
import { Project } from '../../fixtures/project.ts';

/** A suite with labs of its own. They are filled in before its first test. */
export async function describeWithLabs(names: string[], title: string, suite: (...labs: RunningLab[]) => void) {
  const obstacle = (await Promise.all(names.map(loadLab))).map(obstacleTo).find(Boolean);
  describe.skipIf(obstacle)(obstacle ? `${title} (skipped: ${obstacle})` : title, () => {
    const labs = names.map((name) => {
      const lab = {} as RunningLab;
      beforeAll(async () => void Object.assign(lab, await startLab(name)));
      afterAll(() => lab.stop?.());
      return lab;
    });
    suite(...labs);
  });
}

export function describeWithLab(name: string, title: string, suite: (lab: RunningLab) => void) {
  return describeWithLabs([name], title, suite);
}

/** A project that is removed when the test ends. */
export function newProject(env: Environment = {}): Project {
  const project = new Project(env);
  onTestFinished(() => project.remove());
  return project;
}

/** From now on, the project's vmctl runs in a network namespace whose default route leads only to a stranger. */
export async function besideStranger(project: Project): Promise<Stranger> {
  const stranger = new Stranger();
  const { command } = project;
  onTestFinished(() => {
    project.command = command;
    return stranger.stop();
  });
  project.command = [...(await stranger.start()).enter, ...command];
  return stranger;
}
