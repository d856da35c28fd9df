import { expect, onTestFinished, vi } from 'vitest';
import { applyIn, type CommitSeam, Crash } from '../../fixtures/in-process.ts';
import type { Project } from '../../fixtures/project.ts';
import { DRIVERS } from '../../src/drivers/index.ts';
import { openStore } from '../../src/state/open.ts';

/** Applies the project in process, and crashes before or after the call of a step, as in `/^web start$/`. */
export async function interrupt(project: Project, when: 'before' | 'after', addressAndStep: RegExp) {
  const { directory, env } = project;
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  let crashed = false;
  const onCommit: CommitSeam = async ({ journal }, write) => {
    const isDue = journal?.event === (when === 'before' ? 'started' : 'done');
    if (!crashed && isDue && addressAndStep.test(`${journal.address} ${journal.step}`)) {
      crashed = true;
      if (when === 'before') await write();
    }
    if (crashed) throw new Crash();
    await write();
  };
  const setting = { directory, drivers: DRIVERS, store: await openStore({ directory, stack: 'default' }) };
  await expect(applyIn(setting, { parallelism: 1, onCommit })).rejects.toThrow('simulated crash');
}
