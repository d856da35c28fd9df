import { existsSync, rmSync } from 'node:fs';
import { expect } from 'vitest';
import type { Arena } from '../../fixtures/chaos/arena.ts';
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import type { Project } from '../../fixtures/project.ts';
import { newProject } from './lab.ts';

export interface Recovered {
  readonly recovered: { address: string; proof: string }[];
  readonly unproved: { address: string; status: string; candidates: string[] }[];
}

/** Deletes the state, recovers it, and runs the imports that are listed. */
export async function loseAndRecover(project: Project): Promise<Recovered> {
  rmSync(project.path('.vmctl'), { recursive: true });
  const found: Recovered = JSON.parse(await project.ok('state', 'recover', '--auto-approve', '--json'));
  for (const { address, status, candidates } of found.unproved)
    if (status === 'importable') await project.ok('import', address, candidates[0] ?? '');
  return found;
}

/** Takes the project of a lab's chaos arena through a generated manifest and a lost state. `undeclarable` names kinds. */
export async function proveAdoption(lab: RunningLab, arena: Arena, undeclarable: string[] = []): Promise<void> {
  const project = newProject(lab.env);
  await arena.setUp?.(project, lab);
  project.write(arena.manifest('original', lab));
  const empty = await arena.inventory(lab);
  await project.apply();
  const [tracked, full] = [await project.list(), await arena.inventory(lab)];
  const driver = tracked[0]?.kind.split('.')[0] ?? '';

  const stranger = newProject(project.env);
  await stranger.ok('import', '--generate', driver);
  const declarable = tracked.filter(({ kind }) => !undeclarable.includes(kind));
  const hasSecrets = existsSync(stranger.path('vmctl.secrets.yaml'));
  const changes = await stranger.plan(...(hasSecrets ? ['--var-file', 'vmctl.secrets.yaml'] : []));
  expect(changes.filter(({ action, fields }) => action !== 'import' || fields.length > 0)).toEqual([]);
  expect(changes.map(({ reason }) => reason)).toEqual(
    expect.arrayContaining(declarable.map(({ id }) => `it exists as ${id}`)),
  );
  expect(existsSync(stranger.path('.vmctl'))).toBe(false);

  const { recovered } = await loseAndRecover(project);
  expect(recovered.map(({ proof }) => proof)).toContain('its mark');
  expect(await project.list()).toEqual(tracked);
  expect(await project.plan()).toEqual([]);
  await project.apply();
  expect(await arena.inventory(lab)).toEqual(full);
  await project.destroy();
  expect(await arena.inventory(lab)).toEqual(empty);
}
