import { readFileSync } from 'node:fs';
import { expect, onTestFinished, vi } from 'vitest';
import { applyIn, crashAt, planIn, type RunOptions } from '../../../fixtures/in-process.ts';
import { DRIVERS } from '../../../src/drivers/index.ts';
import { openStore } from '../../../src/state/open.ts';
import { newProject } from '../../support/lab.ts';

/** A project on disk, driven without starting a process for each command. */
export async function localProject(resources: object) {
  const project = newProject().write({ resources });
  for (const [name, value] of Object.entries(project.env)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  const { directory } = project;
  const setting = { directory, drivers: DRIVERS, store: await openStore({ directory, stack: 'default' }) };
  const tryApply = (options?: RunOptions) => applyIn(setting, options);
  return {
    project,
    store: setting.store,
    tryApply,
    plan: (options?: RunOptions) => planIn(setting, options),
    declare: (others: object) => project.write({ resources: others }),
    read: (name: string) => readFileSync(project.path(name), 'utf8'),
    apply: async (options?: RunOptions) => expect((await tryApply(options)).failures).toEqual([]),
    actions: async () => (await planIn(setting)).changes.map(({ action, address }) => `${action} ${address}`),
    crash: (at: number, durable: boolean, options?: RunOptions) =>
      expect(tryApply({ ...options, parallelism: 1, onCommit: crashAt({ at, durable }) })).rejects.toThrow(
        'simulated crash',
      ),
  };
}
